# Each target makes the environment that it needs.
PYTHON ?= python3
PYTHON312 ?= python3.12
# Compiling all of PyTorch takes a minute, and little of it is ever imported.
PIP = -m pip install --quiet --disable-pip-version-check --no-compile

.PHONY: demo test lint reference wheel-check platform-check peers

demo: .venv/installed
	.venv/bin/pneumoct demo -o pneumoct-demo

test: .venv-dev/installed
	.venv-dev/bin/python -m pytest $(PYTEST_ARGS)

lint: .venv-dev/installed node_modules/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports
	npm run --silent lint

reference: .venv-dev/installed
	.venv-dev/bin/python docs/make_reference.py

wheel-check: .venv-dev/installed
	bash .ci/check-wheel .venv-dev/bin/python

platform-check: .venv-dev/installed
	bash .ci/check-platforms .venv-dev/bin/uv

# What the benchmarks compare against. PyRadiomics needs an old NumPy, and pictologics Python 3.12,
# so each lives apart.
peers: .venv-dev/installed
	.venv-dev/bin/python $(PIP) --no-deps lungmask==0.2.20
	.venv-dev/bin/python $(PIP) itk-elastix==0.25.4 scikit-image
	$(PYTHON) -m venv .venv-pyradiomics
	.venv-pyradiomics/bin/python $(PIP) "numpy<2" setuptools wheel versioneer SimpleITK PyWavelets pykwalify six
	.venv-pyradiomics/bin/python $(PIP) --no-build-isolation pyradiomics==3.0.1
	$(PYTHON312) -m venv .venv-pictologics
	.venv-pictologics/bin/python $(PIP) pictologics==0.9.0

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) -e .
	touch $@

.venv-dev/installed: pyproject.toml
	$(PYTHON) -m venv .venv-dev
	.venv-dev/bin/python $(PIP) -e ".[train,dev]"
	touch $@

node_modules/installed: package-lock.json
	npm ci --silent --ignore-scripts --no-audit --no-fund
	touch $@
