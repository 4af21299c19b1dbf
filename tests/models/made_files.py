"""Tiny GGUF, ONNX and OpenVINO files, written by hand so that finding them is tested without their packages."""

import json
import struct
from pathlib import Path


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    content = json.dumps(content) if isinstance(content, dict) else content
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(path)


def _text(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _value(value):
    if isinstance(value, list):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(_text, value))
    return struct.pack("<I", 8) + _text(value) if isinstance(value, str) else struct.pack("<II", 4, value)


def gguf(tensors=("token_embd.weight",), **more):
    """Each tensor is 2 x 32 values in Q8_0. `__` in a keyword stands for a dot."""
    metadata = {"general.architecture": "llama"} | {
        key.replace("__", "."): each for key, each in more.items()
    }
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    head += b"".join(_text(key) + _value(value) for key, value in metadata.items())
    head += b"".join(
        _text(name) + struct.pack("<I2QIQ", 2, 32, 2, 8, 96 * at) for at, name in enumerate(tensors)
    )
    return head + bytes(-len(head) % 32) + bytes(max(96 * len(tensors) - 28, 0))


def split_gguf(stem, count=3):
    return {
        f"{stem}-{at + 1:05}-of-{count:05}.gguf": gguf(
            [f"t{at}"], split__no=at, split__count=count, split__tensors__count=count
        )
        for at in range(count)
    }


def _field(number, *parts):
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    head, length = bytes([number << 3 | 2]), len(body)
    while length > 127:
        head, length = head + bytes([length & 127 | 128]), length >> 7
    return head + bytes([length]) + body


def onnx(*external, takes="input_ids"):
    """Each external file must have 16 bytes. The last is named only inside a branch."""

    def tensor(name):
        place = {"location": name, "offset": "4", "length": "12"}
        return _field(5, *(_field(13, _field(1, key), _field(2, value)) for key, value in place.items()))

    branch = _field(1, _field(5, _field(6, *map(tensor, external[-1:]))))
    inline = _field(5, _field(9, bytes(200)))
    return b"\x08\x0a" + _field(7, branch, inline, *map(tensor, external[:-1]), _field(11, _field(1, takes)))


def openvino(stem="openvino_model", takes="input_ids"):
    layers = (
        f'<layer name="{takes}" type="Parameter"/><layer type="Const"><data offset="4" size="12"/></layer>'
    )
    graph = f'<?xml version="1.0"?>\n<net name="m" version="11"><layers>{layers}</layers></net>'
    return {f"{stem}.xml": graph, f"{stem}.bin": bytes(16)}
