# The image for kubernetes.yaml. From the repository's root:
#   docker build -f cluster_configs/Dockerfile -t dunsup .
# Use the same Python version as on the machine that submits the work.
ARG PYTHON=3.11
FROM python:${PYTHON}-slim
COPY pyproject.toml README.md LICENSE /src/
COPY dunsup /src/dunsup
RUN pip install --no-cache-dir "/src[s3,delta]" && useradd --create-home --uid 1000 dunsup
USER 1000
WORKDIR /home/dunsup
