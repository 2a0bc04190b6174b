# `docker compose up` runs a server, four honest hospitals and a blended attacker to the end.
# docs/compose.md lists the FEDWARDEN_* variables that change it.

x-container: &container
  image: fedwarden:local
  pull_policy: never
  init: true
  environment:
    OMP_NUM_THREADS: ${FEDWARDEN_COMPOSE_THREADS:-1}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# The first and the last step are root, without a network, to hand files between the host's user and the image's.
x-step: &step
  <<: *container
  user: "0:0"
  cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
  network_mode: none

x-hospital: &hospital
  <<: *container
  depends_on:
    prepare: {condition: service_completed_successfully}
  networks: [federation]
  volumes: ["seats:/seats", "mailbox:/mailbox"]
  healthcheck:
    test: [CMD, test, -e, /home/fedwarden/connected]
    interval: 5s
    start_period: 5m

x-runs: &runs
  type: bind
  source: ${FEDWARDEN_COMPOSE_RUNS:-./runs}
  target: /runs
  bind: {create_host_path: true}

services:
  prepare:
    <<: *step
    build: {context: ., dockerfile: docker/Dockerfile}
    pull_policy: build
    command: python -m fedwarden.cli.demo_compose prepare
    environment:
      FEDWARDEN_DATA: ${FEDWARDEN_DATA:+/data}
      FEDWARDEN_SITES: ${FEDWARDEN_SITES:+/sites}
      FEDWARDEN_HONEST: ${FEDWARDEN_HONEST:-4}
      FEDWARDEN_BLENDED: ${FEDWARDEN_BLENDED:-1}
      FEDWARDEN_OVERSTATING: ${FEDWARDEN_OVERSTATING:-0}
      FEDWARDEN_OTHERS: ${FEDWARDEN_OTHERS:-}
      FEDWARDEN_COMPOSE_OTHERS: ${FEDWARDEN_COMPOSE_OTHERS:-0${FEDWARDEN_OTHERS:+1}}
      FEDWARDEN_TASK: ${FEDWARDEN_TASK:-}
      FEDWARDEN_ROUNDS: ${FEDWARDEN_ROUNDS:-}
      FEDWARDEN_SEED: ${FEDWARDEN_SEED:-}
      FEDWARDEN_DEFENCE: ${FEDWARDEN_DEFENCE:-}
      FEDWARDEN_PRESET: ${FEDWARDEN_PRESET:-}
      FEDWARDEN_SPREAD: ${FEDWARDEN_SPREAD:-}
      FEDWARDEN_STRATEGY: ${FEDWARDEN_STRATEGY:-}
      FEDWARDEN_PARTICIPATION: ${FEDWARDEN_PARTICIPATION:-}
      FEDWARDEN_DEADLINE: ${FEDWARDEN_DEADLINE:-}
      FEDWARDEN_REPORT_PORT: ${FEDWARDEN_REPORT_PORT:-8750}
      FEDWARDEN_COMPOSE_SET: ${FEDWARDEN_COMPOSE_SET:-}
    volumes:
      - seats:/seats
      - mailbox:/mailbox
      - coordinator:/coordinator
      - *runs
      - ./docker-compose.yml:/checkout-owner:ro
      - type: bind
        source: ${FEDWARDEN_DATA:-./docker}
        target: /data
        read_only: true
      - type: bind
        source: ${FEDWARDEN_SITES:-./docker}
        target: /sites
        read_only: true

  server:
    <<: *container
    command: python -m fedwarden.cli.demo_compose server
    depends_on:
      prepare: {condition: service_completed_successfully}
    networks:
      federation:
      # The report listens on this network alone, so that no hospital can read its scores.
      host-side: {aliases: [live-report]}
    ports: ["127.0.0.1:${FEDWARDEN_REPORT_PORT:-8750}:${FEDWARDEN_REPORT_PORT:-8750}"]
    volumes: ["coordinator:/coordinator", "mailbox:/mailbox", *runs]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/live-report/${FEDWARDEN_REPORT_PORT:-8750}"]
      interval: 5s
      start_period: 5m

  honest:
    <<: *hospital
    command: python -m fedwarden.cli.demo_compose hospital honest
    deploy: {replicas: "${FEDWARDEN_HONEST:-4}"}

  blended:
    <<: *hospital
    command: python -m fedwarden.cli.demo_compose hospital blended
    deploy: {replicas: "${FEDWARDEN_BLENDED:-1}"}

  overstating:
    <<: *hospital
    command: python -m fedwarden.cli.demo_compose hospital overstating
    deploy: {replicas: "${FEDWARDEN_OVERSTATING:-0}"}

  others:
    <<: *hospital
    command: python -m fedwarden.cli.demo_compose hospital others
    deploy: {replicas: "${FEDWARDEN_COMPOSE_OTHERS:-0${FEDWARDEN_OTHERS:+1}}"}

  # A bare `up` ignores exit codes, but fails when a dependency does: this step makes the server's status its own.
  finish:
    <<: *step
    command: python -m fedwarden.cli.demo_compose finish
    depends_on:
      server: {condition: service_completed_successfully}
    volumes: ["seats:/seats", "coordinator:/coordinator", *runs]

networks:
  federation: {internal: true}
  host-side:

volumes:
  seats:
  mailbox:
  coordinator:
