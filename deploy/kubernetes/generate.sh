#!/usr/bin/env bash
# Writes the manifests of this folder that come from the chart and from `weir inject`, here or under the given folder.
set -euo pipefail
cd "$(dirname "$0")"
to=${1:-.}
mkdir -p "$to"/{brokers,sidecar,redirect}
generated() { echo "# Generated from $1 by 'make manifests'."; cat; }

helm template ../helm/weir --set injection.enabled=false | grep -v -e '^# Source:' -e '^$' |
	generated deploy/helm/weir >"$to/brokers/brokers.yaml"
weir inject checkout.yaml | generated ../checkout.yaml >"$to/sidecar/deployment.yaml"
sed "s/weir-client: 'true'/&, weir-inject: redirect/" checkout.yaml | weir inject - |
	generated ../checkout.yaml >"$to/redirect/deployment.yaml"
