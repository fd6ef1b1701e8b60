# On top of compose.yaml. The host needs the NVIDIA Container Toolkit.
services:
  parityd:
    environment:
      PARITYD_DEVICES: gpu
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, compute, utility]}
