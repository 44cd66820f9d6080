# docker compose -f docker/compose.yaml up --build
# The dashboard is then at http://127.0.0.1:3000.
name: bodl

x-bodl: &bodl
  build:
    context: ..
    dockerfile: docker/Dockerfile
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    BODL_BOOTSTRAP: kafka:9092
    BODL_APP: demo
    BODL_METRICS_HOST: 0.0.0.0
    BODL_METRICS_PORT: "9464"
  depends_on:
    kafka:
      condition: service_healthy

x-worker: &worker
  <<: *bodl
  restart: unless-stopped
  stop_grace_period: 30s
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:9464/healthz")
    interval: 10s
    start_period: 30s

services:
  kafka:
    image: apache/kafka:4.2.2
    ports: ["127.0.0.1:9092:9094"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://localhost:9093,HOST://:9094
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      timeout: 20s
      start_period: 60s

  worker-1:
    <<: *worker
    command: [run, --instance-id, worker-1]

  worker-2:
    <<: *worker
    command: [run, --instance-id, worker-2]

  replay:
    <<: *bodl
    command: [replay, "recurring:rows=3600000,period=120000", --partitions, "4", --rate, "1000"]

  alerts:
    <<: *bodl
    restart: unless-stopped
    command: [alerts, --group, demo.alerts]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus.yml:/etc/prometheus/prometheus.yml:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/bodl.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/bodl.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/bodl.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/bodl.json:ro
    depends_on: [prometheus]
