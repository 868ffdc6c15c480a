# A further GPU node. With the head node's worker.env in the checkout:
#   TSDAR_SCHEDULER=head.lab docker compose --env-file worker.env --file deploy/node.yml up --build --detach
name: tsdar-node

services:
  worker:
    image: tsdar-gpu
    pull_policy: never
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: {GPU: cuda13}
    command: [tsdar, worker]
    environment:
      TSDAR_SCHEDULER: ${TSDAR_SCHEDULER:-}
      TSDAR_DEVICE: gpu
      TSDAR_SLOTS: ${TSDAR_SLOTS:-}
      TSDAR_SECRETS: /run/secrets
      TSDAR_LOG_FORMAT: json
    secrets: [tsdar_worker_token, tsdar_certificate]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, compute, utility]}
    shm_size: 1gb # MPS talks to its clients through shared memory
    restart: unless-stopped
    stop_grace_period: 40s # running segments upload what they have
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging: {driver: local}
    healthcheck:
      test: [CMD, tsdar, ping, worker]
      interval: 30s
      timeout: 20s
      start_period: 5m

secrets:
  tsdar_worker_token: {environment: TSDAR_WORKER_TOKEN}
  tsdar_certificate: {environment: TSDAR_CERTIFICATE}
