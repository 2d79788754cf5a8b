PYTHON ?= python3
BIN := .venv/bin
DATA ?= data
# The experiments import one another, and the examples' helpers.
EXPERIMENT := PYTHONPATH=benchmarks:examples $(BIN)/python
SITE := import site; print(site.getsitepackages()[0])
INSTALLED := .venv/.installed
PEERS := .venv-peers/.installed
# Flower gets a network that holds nothing but loopback.
ISOLATED := unshare --user --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh

.PHONY: install demo test test-seeds test-lowest options test-all lint weights tables
.PHONY: ablation-table agreement backdoor-checks beliefs bench bounds byzfl checks detection-table faithfulness
.PHONY: flamby-table flower karimireddy-table leaderboard lora nvflare paper-short reliability repair reproduce
.PHONY: rounds secure secure-flower suite visdrone

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PIP_FLAGS) --constraint constraints.txt --editable ".[detection,flower,hub,nvflare,dev]"
	touch $@

demo: install
	@$(BIN)/python -m fltom.cli.demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# The same on nine other seeds. Run it for a new test of a verdict, as in `make test-seeds TESTS=tests/filter`.
test-seeds: install
	for seed in 1 2 3 4 5 6 7 8 9; do $(BIN)/pytest --numprocesses 2 --dist worksteal --seed $$seed $(TESTS) || exit; done

# The same on the lowest version of each dependency that pyproject.toml allows, in an environment of its own.
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	sed '/^dev =/d; /^requires/d' pyproject.toml | grep -oE '[a-z][a-z0-9-]*(\[[a-z]*\])?>=[0-9.]+' | sed -E 's/(\[.*\])?>=/==/' > .venv-lowest/lowest.txt
	.venv-lowest/bin/pip install --quiet $(PIP_FLAGS) --constraint .venv-lowest/lowest.txt --editable ".[detection,flower,hub,nvflare,dev]"
	.venv-lowest/bin/pytest --numprocesses 2 --dist worksteal

# What `fltom federate --help` prints. Run it after a change to an option.
options: install
	$(BIN)/python tests/options.py

# Also every attack against every defense, for two rounds.
test-all: install
	$(BIN)/pytest -m ""

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# New weights, from nothing. Started again, it goes on where it stopped. Before you commit them, keep the released ones
# as docs/architecture.md says.
weights: install
	$(BIN)/fltom weights --data.root $(DATA) --data.download true
	cp runs/weights/zero-shot.safetensors runs/weights/zero-shot-binary.safetensors fltom/reasoner/weights/

# The sweeps read their data from ./data.
checks: install
	$(BIN)/fltom sweep benchmarks/$@/sweep.yaml --out runs/$@
	$(EXPERIMENT) benchmarks/$@/table.py runs/$@/results.csv

detection-table: install
	$(BIN)/fltom sweep benchmarks/detection/sweep.yaml --out runs/$@
	$(EXPERIMENT) benchmarks/detection/table.py runs/$@/results.csv

# These two read the corpus that `make weights` leaves.
ablation-table: install
	$(EXPERIMENT) benchmarks/ablation/run.py
	cp runs/ablation/result.md benchmarks/ablation/

reliability: install
	$(BIN)/fltom leaderboard --data.root $(DATA) --defense fltom --out runs/$@
	$(BIN)/fltom evaluate --corpus runs/weights/corpus --json > benchmarks/reliability/held-out.json
	$(EXPERIMENT) benchmarks/reliability/run.py benchmarks/reliability/held-out.json runs/$@ docs/plots/reliability.png

data/collages.npz: | install
	$(BIN)/python examples/collages.py data

data/field/fortunes.npz: | install
	$(EXPERIMENT) benchmarks/field/prepare.py

# It needs MNIST and the hospitals in ./data.
bounds: data/field/fortunes.npz | install
	$(EXPERIMENT) benchmarks/bounds/run.py | tee benchmarks/bounds/result.md

data/suite/levels.npz: | install
	$(EXPERIMENT) benchmarks/suite/prepare.py

# It needs Fashion-MNIST in ./data. FLAGS="--reasoner mine.safetensors" tries another reasoner.
suite: data/suite/levels.npz | install
	$(EXPERIMENT) -m suite $(FLAGS)

# It needs the data that benchmarks/field/README.md names, and VisDrone. FLAGS="--only hospitals" plays a part.
beliefs: data/collages.npz data/field/fortunes.npz | install
	$(EXPERIMENT) -m beliefs $(FLAGS)

# It needs MNIST and CIFAR-10 in ./data.
secure: data/field/fortunes.npz | install
	$(BIN)/fltom sweep benchmarks/$@/sweep.yaml --out runs/$@
	$(EXPERIMENT) benchmarks/$@/table.py runs/$@ | tee benchmarks/$@/result.md
	$(EXPERIMENT) benchmarks/$@/privacy.py | tee benchmarks/$@/privacy.md

# The honest nodes alone, under plain FedAvg; then with the attackers, under FLToM and under plain SecAgg+.
secure-flower: install
	for flags in "--attack absent --unwrapped --rounds 10" "--secure --rounds 10" "--secure --unwrapped"; do echo "$$flags"; \
		$(ISOLATED) $(BIN)/python examples/flower/deploy.py --sites 12 --kill-in 2 $$flags || exit; done

data/backdoors/words.npz: | install
	$(EXPERIMENT) benchmarks/backdoors/prepare.py

# It needs CIFAR-10, Fashion-MNIST and the data that benchmarks/field/README.md names, and fetches a ResNet-18.
repair: data/backdoors/words.npz data/cifar10-part.npz data/field/fortunes.npz | install
	$(BIN)/fltom sweep benchmarks/$@/sweep.yaml --out runs/$@
	$(EXPERIMENT) benchmarks/$@/table.py runs/$@ | tee benchmarks/$@/result.md
	$(EXPERIMENT) benchmarks/$@/alone.py | tee benchmarks/$@/alone.md
	$(EXPERIMENT) benchmarks/$@/tracing.py | tee benchmarks/$@/tracing.md

# It needs the data that benchmarks/field/README.md names.
rounds: data/field/fortunes.npz | install
	$(EXPERIMENT) benchmarks/$@/prepare.py
	$(BIN)/fltom sweep benchmarks/$@/sweep.yaml --out runs/$@
	$(EXPERIMENT) benchmarks/$@/table.py runs/$@ | tee benchmarks/$@/result.md

backdoor-checks: data/backdoors/words.npz data/field/fortunes.npz | install
	$(BIN)/fltom sweep benchmarks/backdoors/checks.yaml --out runs/$@
	$(EXPERIMENT) benchmarks/backdoors/table.py runs/$@/results.csv

# DEFENSE=mine.MyDefense adds a row. The others are not played again.
leaderboard: install
	$(BIN)/fltom leaderboard --data.root $(DATA) $(DEFENSE:%=--defense %)

# The tables that come from runs which are committed beside them.
tables: install
	$(EXPERIMENT) benchmarks/write_tables.py
	$(EXPERIMENT) benchmarks/paper/claims.py benchmarks/paper/results > benchmarks/paper/results/claims.md
	$(EXPERIMENT) benchmarks/paper/figure_4.py benchmarks/paper/results/figure-4/results.csv docs/plots/attackers.png

byzfl: install
	$(BIN)/fltom sweep benchmarks/$@/sweep.yaml --out runs/$@
	$(EXPERIMENT) benchmarks/$@/table.py runs/$@ | tee benchmarks/$@/result.md

# Two published tables. The first trains in bfloat16, which is slow on a CPU without instructions for it.
karimireddy-table: install
	$(BIN)/fltom sweep benchmarks/karimireddy/sweep.yaml --out runs/$@
	$(EXPERIMENT) benchmarks/karimireddy/table.py runs/$@

flamby-table: install
	$(EXPERIMENT) benchmarks/flamby/run.py $(DATA)/heart-disease | tee benchmarks/flamby/result.md

data/cifar10-part.npz: | install
	$(EXPERIMENT) benchmarks/repair/cifar10_part.py

# The paper's experiments at the small scale. Started again, it goes on where it stopped.
reproduce: install
	$(BIN)/fltom sweep small/table-1.yaml --out runs/reproduce/table-1 --workers 1
	for name in table-2 table-3 table-4 table-5 table-6 table-7 figure-4 non-iid; do \
		$(BIN)/fltom sweep small/$$name.yaml --out runs/reproduce/$$name || exit; done
	for folder in runs/reproduce/*/; do $(BIN)/fltom report $$folder || exit; done
	$(EXPERIMENT) benchmarks/paper/figure_4.py runs/reproduce/figure-4/results.csv runs/reproduce/figure-4.png
	$(EXPERIMENT) benchmarks/paper/non_iid.py runs/reproduce/non-iid/results.csv | tee runs/reproduce/non-iid.md
	$(EXPERIMENT) benchmarks/paper/claims.py runs/reproduce | tee runs/reproduce/claims.md

runs/visdrone/model.safetensors: | install
	$(BIN)/fltom federate --config visdrone-start.yaml --data.root $(DATA)/visdrone
	cp "$$(ls -t $(@D)/version_*/model.safetensors | head -n 1)" $@

visdrone: runs/visdrone/model.safetensors
	$(BIN)/fltom collect --config visdrone-corpus.yaml --detection.root $(DATA)/visdrone --reasoner null
	$(BIN)/fltom evaluate --corpus corpus-visdrone --split all
	$(BIN)/fltom evaluate --corpus corpus-visdrone --split all --reasoner zero-shot-binary

# One short round of each of the paper's configs. nwpu-voc stands in for VDZS.
SHORT := --trainer.max_epochs 1 --trainer.limit_val_batches 1 --data.clients 3 --data.proxy 2 --model.steps 1 --model.batch_size 2
paper-short: install
	for name in cifar10 cifar10-vit; do $(BIN)/fltom federate --config paper/$$name.yaml --data.root $(DATA) $(SHORT) || exit; done
	$(BIN)/fltom federate --config paper/vdd.yaml --data.root $(DATA)/visdrone $(SHORT)
	$(BIN)/fltom federate --config paper/vdzs.yaml --data.root $(DATA)/nwpu-voc $(SHORT)
	$(BIN)/fltom collect --config paper/corpus.yaml --data.root $(DATA) --detection.root $(DATA)/nwpu-voc \
		--runs 4 --rounds 2 --detection.runs 1 --detection.rounds 1 --out runs/paper/short-corpus
	$(BIN)/fltom fit --config paper/pretrain.yaml --data.corpus runs/paper/short-corpus --trainer.max_epochs 1

faithfulness: install
	$(BIN)/fltom sweep benchmarks/$@/sweep.yaml --out runs/explained
	$(EXPERIMENT) benchmarks/$@/run.py runs/explained

flower: install
	for flags in absent shift scale "scale --unwrapped"; do echo "$$flags"; \
		$(ISOLATED) $(BIN)/python examples/flower/deploy.py --kill-in 4 --attack $$flags || exit; done

nvflare: install
	for seed in 701 702 703; do for flags in "" --built-in "--attacker hungarian" "--attacker hungarian --built-in" \
		"--absent hungarian --built-in"; do echo "$$seed $$flags"; folder=$$(mktemp -d); \
		$(ISOLATED) $(BIN)/python examples/nvflare/job.py $(DATA)/heart-disease --seed $$seed --out $$folder $$flags | tail -n 1; \
		rm -r $$folder; done; done

# It needs Debian's package `fortunes`, and fetches distilgpt2.
lora: install
	for flags in "" --poison "--defense oracle" "--poison --defense fedavg"; do echo "$$flags"; \
		FLWR_TELEMETRY_ENABLED=0 $(BIN)/python examples/lora.py --seed 701 $$flags || exit; done

# The peers live in an environment of their own, which borrows torch from ours.
$(PEERS): benchmarks/peers.txt | install
	$(PYTHON) -m venv .venv-peers
	$(BIN)/python -c "$(SITE)" > "$$(.venv-peers/bin/python -c "$(SITE)")/borrowed.pth"
	.venv-peers/bin/pip install --quiet --requirement benchmarks/peers.txt
	touch $@

agreement: $(PEERS)
	$(EXPERIMENT) benchmarks/$@/run.py .venv-peers/bin/python benchmarks/$@/result.md

# It needs CIFAR-10 in $(DATA), and an idle machine.
bench: $(PEERS)
	$(EXPERIMENT) benchmarks/speed/run.py .venv-peers/bin/python $(DATA) $(PARTS)
