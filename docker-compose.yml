# A head node with NVIDIA GPUs. Run `tsdar secrets` once, then `docker compose up --build --detach`.
# Without GPUs, add deploy/cpu.yml. docs/deployment.md has the rest.
name: tsdar

x-tsdar: &tsdar
  image: tsdar
  pull_policy: never
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: &logging
    driver: local

x-environment: &environment
  TSDAR_SCHEDULER: scheduler:8786
  TSDAR_CONTROLLER: controller:8785
  TSDAR_SECRETS: /run/secrets
  TSDAR_LOG_FORMAT: json

x-healthcheck: &healthcheck
  interval: 30s
  timeout: 20s
  start_period: 2m

services:
  database:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    shm_size: 1gb
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging: *logging
    environment:
      POSTGRES_USER: tsdar
      POSTGRES_DB: tsdar
      POSTGRES_PASSWORD_FILE: /run/secrets/tsdar_database_password
    secrets: [tsdar_database_password]
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [storage]
    healthcheck:
      <<: *healthcheck
      test: [CMD, pg_isready, --host, database, --port, "5432", --username, tsdar]
      interval: 5s

  scheduler:
    <<: *tsdar
    build: {context: ., dockerfile: deploy/Dockerfile}
    command: [tsdar, scheduler]
    environment: *environment
    secrets: [tsdar_certificate]
    ports: ["${TSDAR_CLUSTER_IP:-127.0.0.1}:8786:8786"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, tsdar, ping, scheduler]

  controller:
    <<: *tsdar
    command: [tsdar, serve]
    environment:
      <<: *environment
      # Every interface of the container. `ports` says where the host offers them.
      TSDAR_HOST: 0.0.0.0
      TSDAR_PORT: "8000"
      TSDAR_CONTROLLER: 0.0.0.0:8785
      TSDAR_DATA: /data
      TMPDIR: /data # uploads wait here until they are in the database
      TSDAR_DATABASE_URL: postgresql://tsdar@database:5432/tsdar
    secrets: [tsdar_token, tsdar_worker_token, tsdar_certificate, tsdar_database_password]
    volumes: ["controller:/data"]
    networks: [default, storage]
    ports:
      - "${TSDAR_API_IP:-127.0.0.1}:8000:8000"
      - "${TSDAR_CLUSTER_IP:-127.0.0.1}:8785:8785"
    depends_on:
      database: {condition: service_healthy}
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/healthz', trust_env=False).raise_for_status()"]

  worker:
    extends: {file: deploy/node.yml, service: worker}
    environment: *environment
    depends_on: [controller, scheduler] # so that it stops first, and can upload what it has

networks:
  storage:
    internal: true

volumes:
  database:
  controller:

# Compose reads these from .env, and gives each as a file to the services that name it.
secrets:
  tsdar_token: {environment: TSDAR_TOKEN}
  tsdar_worker_token: {environment: TSDAR_WORKER_TOKEN}
  tsdar_certificate: {environment: TSDAR_CERTIFICATE}
  tsdar_database_password: {environment: TSDAR_DATABASE_PASSWORD}
