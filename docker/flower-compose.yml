# fedwarden on Flower's own runtime: a SuperLink and three SuperNodes, under TLS and node authentication.
#
#   docker compose -f docker/flower-compose.yml run --rm run
#
# The SuperLink listens on loopback inside its container. Hospitals reach only the gate, which shares that
# container's network and passes on nothing but the Fleet routes. See docs/flower-runtime.md.

name: fedwarden-flower

x-container: &container
  image: fedwarden:local
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-beside-superlink: &beside-superlink
  <<: *container
  network_mode: service:superlink
  environment: {FLWR_HOME: /coordinator}
  volumes: ["coordinator:/coordinator"]

x-hospital: &hospital
  <<: *container
  command: >-
    flower-supernode --superlink superlink:8443 --root-certificates /own/authority.crt
    --auth-supernode-private-key /own/node.key --node-config /own/node-config.toml
  # After a crash the SuperLink refuses the same key for about a minute.
  restart: on-failure
  environment:
    OMP_NUM_THREADS: ${FEDWARDEN_COMPOSE_THREADS:-1}
  networks: [federation]
  depends_on:
    gate: {condition: service_healthy}
    register: {condition: service_completed_successfully}

services:
  # Throwaway keys and a share of the data for each hospital. Root only to hand the volumes over.
  prepare:
    <<: *container
    build: {context: .., dockerfile: docker/Dockerfile}
    pull_policy: build
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    network_mode: none
    command: python -m fedwarden.cli.flower_compose prepare
    environment:
      FEDWARDEN_DATA: ${FEDWARDEN_DATA:+/data}
      FEDWARDEN_TASK: ${FEDWARDEN_TASK:-}
      FEDWARDEN_ROUNDS: ${FEDWARDEN_ROUNDS:-10}
      FEDWARDEN_SEED: ${FEDWARDEN_SEED:-}
    volumes:
      - coordinator:/coordinator
      - hospital-1:/hospitals/hospital-1
      - hospital-2:/hospitals/hospital-2
      - hospital-3:/hospitals/hospital-3
      - {type: bind, source: "${FEDWARDEN_DATA:-.}", target: /data, read_only: true}

  superlink:
    <<: *container
    command: >-
      flower-superlink --host 127.0.0.1 --port 8000 --enable-supernode-auth --database /coordinator/superlink.db
      --ssl-ca-certfile /coordinator/federation/authority.crt --ssl-certfile /coordinator/federation/server.crt
      --ssl-keyfile /coordinator/federation/server.key
    networks: [federation]
    volumes: ["coordinator:/coordinator"]
    depends_on:
      prepare: {condition: service_completed_successfully}
    healthcheck: {test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/8000"], interval: 5s, start_period: 5m}

  gate:
    <<: *beside-superlink
    command: fedwarden flower gate /coordinator/federation --listen 0.0.0.0:8443 --superlink 127.0.0.1:8000
    volumes: ["coordinator:/coordinator:ro"]
    depends_on:
      superlink: {condition: service_healthy}
    healthcheck: {test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/8443"], interval: 5s, start_period: 5m}

  register:
    <<: *beside-superlink
    command: python -m fedwarden.cli.flower_compose register
    depends_on:
      superlink: {condition: service_healthy}

  hospital-1: {<<: *hospital, volumes: ["hospital-1:/own:ro"]}
  hospital-2: {<<: *hospital, volumes: ["hospital-2:/own:ro"]}
  hospital-3: {<<: *hospital, volumes: ["hospital-3:/own:ro"]}

  run:
    <<: *beside-superlink
    command: fedwarden flower run /flower-app coordinator --run-config /coordinator/run-config.toml
    volumes: ["coordinator:/coordinator", "../flower-app:/flower-app:ro"]
    depends_on: [hospital-1, hospital-2, hospital-3]

networks:
  federation: {internal: true}

volumes:
  coordinator:
  hospital-1:
  hospital-2:
  hospital-3:
