# One image for every role. GPU=cuda12 or cuda13 adds OpenMM's CUDA platform; the driver comes from the host.
FROM python:3.11-slim-bookworm AS build
ARG GPU=""
RUN python -m venv /opt/tsdar
WORKDIR /source
COPY . .
RUN /opt/tsdar/bin/pip install --no-cache-dir --constraint constraints.txt ".${GPU:+[$GPU]}"

FROM python:3.11-slim-bookworm
COPY --from=build /opt/tsdar /opt/tsdar
RUN useradd --uid 10001 --create-home tsdar && install --directory --owner tsdar --mode 700 /data
ENV PATH=/opt/tsdar/bin:$PATH
USER 10001
WORKDIR /home/tsdar
CMD ["tsdar", "--help"]
