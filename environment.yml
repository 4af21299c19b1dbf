name: steadybench
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - flax>=0.12
  - huggingface_hub
  - jax>=0.9
  - jinja2
  - matplotlib-base
  - ml_dtypes
  - msgpack-python
  - msgspec>=0.19
  - numpy>=2
  - packaging
  - pandas
  - pip
  - pytorch-cpu>=2.8 # with a GPU: pytorch-gpu
  - pyyaml
  - safetensors
  - scipy
  - seaborn
  - tqdm
  - pip:
      - laspy>=2.7
      - lazrs
      - nvidia-ml-py
      - pypcd4>=1.5
      - snakemake>=9.27,<10
      - snakemake-executor-plugin-cluster-generic
      - snakemake-executor-plugin-slurm
