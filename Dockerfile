# Clawtree with vLLM. Its sandboxes make namespaces and cgroups, so:
# docker run --privileged --gpus all --shm-size 16g --ulimit memlock=-1 IMAGE
# For tasks with images, add `-v /tmp -v /root/.cache`: no overlay can be laid on a container's own root.
FROM python:3.11-bookworm

RUN apt-get update -qq && apt-get install -y --no-install-recommends bubblewrap rsync && rm -rf /var/lib/apt/lists/*
COPY clusters/vllm-constraints.txt /opt/
RUN python -m venv /root/vllm && /root/vllm/bin/pip install --no-cache-dir --constraint /opt/vllm-constraints.txt vllm
COPY . /opt/clawtree
RUN pip install --no-cache-dir --constraint /opt/clawtree/constraints.txt '/opt/clawtree[cuda,s3,gcs]'
# A weight sync needs one version of NCCL on both sides, and vLLM's is the newer.
RUN pip install --no-cache-dir --no-deps "$(/root/vllm/bin/pip freeze | grep -i ^nvidia-nccl)"

WORKDIR /work
CMD ["clawtree", "doctor"]
