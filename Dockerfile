# Targets: operator, worker and unity. BASE must be Debian or Ubuntu with Python 3.11 or later and its venv module.
ARG BASE=docker.io/library/python:3.11-slim-bookworm
# For unity alone: any image that has /bin/micromamba.
ARG MICROMAMBA=docker.io/mambaorg/micromamba:2

# What is installed stays cached while only the source changes: these lists change only with the dependencies.
FROM ${BASE} AS requirements
ARG EXTRAS=pybullet,pygame,metaworld,atari
COPY pyproject.toml scripts/requirements.py ./
RUN python requirements.py --only operator > /operator.txt && python requirements.py "${EXTRAS}" > /worker.txt

FROM ${BASE} AS python
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python -m venv /opt/venv

FROM python AS wheel
RUN pip install hatchling
WORKDIR /project
COPY pyproject.toml README.md LICENSE ./
COPY src src
COPY operator operator
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /wheel .

FROM python AS operator
COPY constraints.txt /opt/gymfleet/
COPY --from=requirements /operator.txt /opt/gymfleet/
RUN pip install -c /opt/gymfleet/constraints.txt -r /opt/gymfleet/operator.txt
COPY --from=wheel /wheel /opt/gymfleet/
RUN pip install --no-deps /opt/gymfleet/*.whl
# kopf looks its user up by name.
ENV USER=gymfleet
USER 1000:1000
ENTRYPOINT ["python", "-m", "gymfleet_operator"]

# pybullet has wheels only for x86-64 and Python 3.11. Elsewhere it is compiled, and the compiler stays here.
FROM python AS compiled
COPY constraints.txt /
COPY --from=requirements /worker.txt /
RUN mkdir /compiled \
 && if grep -q '^pybullet' /worker.txt \
    && ! pip download --quiet --no-deps --only-binary=:all: --dest /tmp -c /constraints.txt pybullet; then \
      apt-get update && apt-get install -y --no-install-recommends build-essential python3-dev \
      && pip install -c /constraints.txt numpy setuptools wheel \
      && pip wheel --no-deps --no-build-isolation --wheel-dir /compiled -c /constraints.txt pybullet; \
    fi

FROM python AS worker
# GLib is for opencv-python, which PushT and LIBERO import.
RUN apt-get update \
 && apt-get install -y --no-install-recommends git tini xvfb libgl1 libgl1-mesa-dri libegl1 libegl-mesa0 libopengl0 libxext6 libglib2.0-0 \
 && rm -rf /var/lib/apt/lists/*
COPY constraints.txt /opt/gymfleet/
# pip's arguments for a build of torch. Without them, an extra that needs torch gets gigabytes of CUDA with it.
ARG TORCH
RUN [ -z "${TORCH}" ] || pip install ${TORCH}
COPY --from=requirements /worker.txt /opt/gymfleet/
RUN --mount=from=compiled,source=/compiled,target=/compiled \
    pip install --find-links /compiled -c /opt/gymfleet/constraints.txt -r /opt/gymfleet/worker.txt
COPY --from=wheel /wheel /opt/gymfleet/
RUN pip install --no-deps /opt/gymfleet/*.whl
# LIBERO's meshes go into its package, so that pods download nothing.
ARG HF_ENDPOINT=https://huggingface.co
RUN if grep -q '^hf-libero' /opt/gymfleet/worker.txt; then python -m gymfleet.simulator.benchmarks.libero; fi
# Some runtimes mount NVIDIA's libraries without their EGL vendor file, and GKE mounts them off the path.
COPY src/gymfleet/simulator/rendering/10_nvidia.json /usr/share/glvnd/egl_vendor.d/
ENV USER=gymfleet LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64
# Simulators and policies import from here, so an image built on this one copies its code in.
WORKDIR /app
USER 1000:1000
ENTRYPOINT ["tini", "--"]
CMD ["gymfleet", "--help"]

FROM ${MICROMAMBA} AS micromamba

# mlagents-envs runs only on Python 3.10.1 to 3.10.12, which no Debian has.
# conda's pip would trust only its own roots, not those that BASE adds for a proxy or a mirror.
FROM python AS unity-python
COPY --from=micromamba /bin/micromamba /usr/local/bin/
RUN micromamba create --yes --quiet --prefix /opt/unity-python --channel conda-forge python=3.10.12 pip \
 && /opt/unity-python/bin/pip install --cert /etc/ssl/certs/ca-certificates.crt \
      mlagents-envs==1.1.0 gymnasium==1.2.2 msgpack

FROM worker AS unity
USER root
# What a player with a window loads.
RUN apt-get update \
 && apt-get install -y --no-install-recommends libglu1-mesa libxcursor1 libxi6 libxinerama1 libxrandr2 libxss1 libxxf86vm1 \
 && rm -rf /var/lib/apt/lists/*
COPY --from=unity-python /opt/unity-python /opt/unity-python
ENV GYMFLEET_UNITY_PYTHON=/opt/unity-python/bin/python
USER 1000:1000

# The last stage is the default.
FROM worker
