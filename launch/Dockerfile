# The image for gke.yaml. From the top of the checkout: docker build -f launch/Dockerfile -t IMAGE .
FROM python:3.12-slim
ENV PYTHONUNBUFFERED=1
COPY requirements.txt setup.cfg pyproject.toml README.md LICENSE /checkout/
COPY causalgan_jax /checkout/causalgan_jax
RUN pip install --no-cache-dir -c /checkout/requirements.txt "/checkout[gcs]" "jax[tpu]"
