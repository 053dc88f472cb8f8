#!/usr/bin/env bash
# Installs what `make deploy-check` runs into .tools/deploy, unless it is on the PATH.
set -euo pipefail
tools=$(cd "$(dirname "$0")/../.." && pwd)/.tools/deploy
mkdir -p "$tools/bin"
cd "$tools"
PATH=$PATH:$tools/bin

missing=()
for program in etcd helm kubectl kube-controller-manager kube-apiserver; do
	command -v "$program" >/dev/null || missing+=("$program")
done
if ((${#missing[@]})); then
	command -v micromamba >/dev/null || { echo "make deploy-check needs these on the PATH, or micromamba to install them: ${missing[*]}" >&2; exit 1; }
	rm -rf kubernetes
	micromamba create -q -y -p "$tools/kubernetes" -c conda-forge kubernetes-server=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 etcd
	# They need nothing else of the packages, which are twice their size.
	for program in "${missing[@]}"; do mv "kubernetes/bin/$program" bin/; done
	rm -rf kubernetes
fi
if ! command -v promtool >/dev/null; then
	command -v apt-get >/dev/null || { echo "make deploy-check needs promtool on the PATH" >&2; exit 1; }
	# Unpacked, because installing Debian's package would start a server. It is a package of its own from Debian 13 on.
	download() { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; }
	download || { apt-get update -qq && download; }
	dpkg-deb --fsys-tarfile prom*.deb | tar -x --strip-components 2 ./usr/bin/promtool
	rm prom*.deb
fi
