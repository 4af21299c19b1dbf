"""The variables that switch off the libraries' telemetry, in one process and those that it starts.

Each is its library's own switch and changes nothing else, as CI or HOME would. They must be set before the import.
"""

TELEMETRY_OFF = {
    "ORT_DISABLE_TELEMETRY": "1",  # ONNX Runtime and its genai
    "OPENVINO_TELEMETRY_OPTOUT": "1",  # OpenVINO, NNCF and optimum-intel, which then leave ~/intel alone too
    "HF_HUB_DISABLE_TELEMETRY": "1",  # huggingface_hub, hf_xet, transformers and optimum
    "VLLM_NO_USAGE_STATS": "1",
}
