PYTHON ?= python3
BIN := .venv/bin
BOUNDS := stray or look_ups or levelling or kernels_match or pass_matches or nearest or distances_tie or patch_methods or dense_wiener or averages or dark_rings or awkward or halving or series_kernels or rotation_and \
	or (finite and (best or nlmeans or combined or stack))

.PHONY: demo test bounds lint

demo: .venv/installed
	$(BIN)/clearbayes demo --overwrite

test: .venv/installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4

# The kernels' tests once more, with every load and store checked against its array.
bounds: .venv/installed
	cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && \
	PYTHONPATH=tests NUMBA_CACHE_DIR=$$cache NUMBA_BOUNDSCHECK=1 NUMBA_OPT=1 $(BIN)/pytest -p checked_pointers \
		tests/checked_pointers.py tests/test_kernels.py tests/test_learned_gains.py tests/test_light_parts.py tests/test_multiview.py tests/test_unet.py \
		tests/test_published.py tests/test_registration.py tests/test_series_parts.py tests/test_shrinkage.py tests/test_stack.py tests/test_properties.py -k "$(BOUNDS)"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[all,dev]'
	touch $@
