# Build from the repository's root: docker build -f deploy/Dockerfile -t parityd .
ARG BASE=debian:12-slim
ARG MICROMAMBA=mambaorg/micromamba:2

FROM ${MICROMAMBA} AS micromamba

FROM ${BASE} AS build
# Not deploy/install-packages: its gRPC is older, and the headers of the two must not mix.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates libc6-dev binutils ninja-build pkg-config \
      opencl-clhpp-headers ocl-icd-opencl-dev libcli11-dev libspdlog-dev libhwy-dev libisal-dev \
      libxxhash-dev nlohmann-json3-dev libgoogle-perftools-dev libmicrohttpd-dev prometheus-cpp-dev \
      libtomlplusplus-dev
COPY --from=micromamba /bin/micromamba /usr/local/bin/
COPY deploy/install-toolchain /usr/local/bin/
RUN install-toolchain /opt/toolchain
ENV PATH=/opt/toolchain/bin:$PATH
ARG GRPC_VERSION=1.83
RUN micromamba create --yes --prefix /opt/grpc --override-channels --channel conda-forge \
      "libgrpc=${GRPC_VERSION}" zlib \
 && micromamba clean --all --yes
WORKDIR /src
COPY . .
# Copies only the libraries that the programs load, including the newer libstdc++.
RUN cmake --preset release -DPARITYD_BUILD_TESTS=OFF -DCMAKE_PREFIX_PATH=/opt/grpc \
      -DCMAKE_EXE_LINKER_FLAGS="-L/opt/grpc/lib -Wl,-rpath,/opt/grpc/lib,--as-needed" \
 && cmake --build --preset release --parallel "$(nproc)" --target parityd parityctl \
 && install --strip -D -t /image/usr/local/bin build/release/bin/parityd build/release/bin/parityctl \
 && cp --parents /usr/share/doc/libcli11-dev/copyright /usr/share/doc/libtomlplusplus-dev/copyright \
      /usr/share/doc/nlohmann-json3-dev/copyright /usr/share/doc/opencl-clhpp-headers/copyright /image \
 && ldd /image/usr/local/bin/* | awk '$3 ~ "^/opt/" { print $3 }' | xargs realpath -s | sort -u \
  | xargs install --strip -D -t /image/opt/grpc/lib

FROM ${BASE}
# NVIDIA's container toolkit mounts the OpenCL driver, but not always its ICD file.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ocl-icd-libopencl1 libspdlog1.10 libhwy1 libisal2 \
      libxxhash0 libtcmalloc-minimal4 libmicrohttpd12 libprometheus-cpp-core1.0 libtomlplusplus3 \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/* \
 && mkdir -p /etc/OpenCL/vendors \
 && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd \
 && install -d -o 7316 -g 7316 /run/parityd /var/cache/parityd
COPY --from=build /image/ /
# Fails the build if a library is missing.
RUN parityd --version && parityctl --version

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PARITYD_SERVER=unix:/run/parityd/socket \
    XDG_CACHE_HOME=/var/cache
USER 7316:7316
VOLUME ["/run/parityd", "/var/cache/parityd"]
# The socket never has TLS, and is in the entry point so that it exists with any settings.
HEALTHCHECK --interval=10s --start-period=60s CMD ["parityctl", "health"]
ENTRYPOINT ["parityd", "--also-listen=unix:/run/parityd/socket"]
