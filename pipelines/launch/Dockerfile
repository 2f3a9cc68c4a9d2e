# From the project's root. docs/install.md has the EXTRAS for each kind of GPU.
#   docker build -f pipelines/launch/Dockerfile -t feedcheck .
#   docker build -f pipelines/launch/Dockerfile -t feedcheck --build-arg EXTRAS=mpi,torch,dali-cuda13 .
# Leave out --gpus for emulated GPUs. NCCL and PyTorch's loaders need more shared memory than Docker's 64 MB.
#   docker run --rm --gpus all --shm-size 16g --network host --user "$(id -u)" \
#     -v /mnt/data:/mnt/data:ro -v "$PWD":/results feedcheck run /mnt/data
FROM python:3.11-slim-bookworm
ARG EXTRAS=mpi
# ssh is for mpijob.yaml, whose workers alone start the server. The image keeps no host key.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev openssh-client openssh-server \
    && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_* \
    && useradd --create-home --uid 1000 feedcheck
COPY pipelines/launch/sshd_config /etc/ssh/feedcheck_sshd_config
COPY pipelines/launch/ssh_config /etc/ssh/ssh_config.d/feedcheck.conf
COPY pyproject.toml hatch_build.py README.md /src/
COPY feedcheck /src/feedcheck
COPY pipelines /src/pipelines
COPY sizing /src/sizing
RUN pip install --no-cache-dir "/src[$EXTRAS]"
# PyTorch looks up the user's name, and a user who is given by number has none.
ENV USER=feedcheck HOME=/tmp
USER 1000
WORKDIR /results
ENTRYPOINT ["feedcheck"]
