# For a machine without GPUs:
#   docker compose --file docker-compose.yml --file deploy/cpu.yml up --build --detach
services:
  worker:
    image: tsdar-cpu
    build:
      args: {GPU: ""}
    environment:
      TSDAR_DEVICE: cpu
    deploy: !reset null
