#!/usr/bin/env bash
# Installs what `make deploy-check` runs into .tools/deploy, unless it is on the PATH.
set -euo pipefail
tools=$(cd "$(dirname "$0")/../.." && pwd)/.tools/deploy
mkdir -p "$tools/bin"
cd "$tools"
PATH=$PATH:$tools/bin:$tools/python/bin

if ! command -v promtool >/dev/null; then
	command -v apt-get >/dev/null || { echo "make deploy-check needs promtool on the PATH" >&2; exit 1; }
	# Unpacked, because installing Debian's package would start a server. It is a package of its own from Debian 13 on.
	download() { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; }
	download || { apt-get update -qq && download; }
	dpkg-deb --fsys-tarfile prom*.deb | tar -x --strip-components 2 ./usr/bin/promtool
	rm prom*.deb
fi
command -v kubernetes-validate >/dev/null ||
	python3 -m pip install --quiet --disable-pip-version-check --root-user-action ignore --upgrade --target "$tools/python" kubernetes-validate==1.33.1
if ! command -v kustomize >/dev/null; then
	# Debian has none. conda-forge's build saves a minute of compiling.
	if command -v micromamba >/dev/null && micromamba create -q -y -p "$tools/conda" -c conda-forge kustomize=5.8.1; then
		ln -sf ../conda/bin/kustomize bin/
	else
		GOBIN=$tools/bin go install sigs.k8s.io/kustomize/kustomize/v5@v5.8.1
	fi
fi
