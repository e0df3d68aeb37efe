FROM python:3.14-slim AS base
# Compile the numba kernels for a generic CPU, so that the cache in the image is valid on any host.
ENV NUMBA_CPU_NAME=generic

FROM base AS build
RUN pip install --no-cache-dir uv==0.14.1
ENV UV_PROJECT_ENVIRONMENT=/opt/venv UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /src
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --no-install-project
COPY README.md ./
COPY app app
COPY migrations migrations
RUN uv sync --locked --no-dev --no-editable
RUN /opt/venv/bin/budget-bandit compile

FROM base
RUN useradd --create-home --uid 10001 bandit
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
USER bandit
WORKDIR /home/bandit
EXPOSE 8000
ENTRYPOINT ["budget-bandit"]
CMD ["serve", "--host", "0.0.0.0"]
