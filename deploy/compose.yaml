# The operator uses the service `server`, and a hospital the service `site`. See docs/deployment.md.
name: glaucofed

x-common: &common
  image: glaucofed
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  init: true
  network_mode: host  # so that the pages and the metrics stay on the machine's own loopback
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  server:
    <<: *common
    profiles: [server]
    command: [server, start, /data/server]
    volumes: ["server:/data"]

  site:
    <<: *common
    profiles: [site]
    command: [site, start, /data/site]
    volumes: ["site:/data"]

volumes:
  server:
  site:
