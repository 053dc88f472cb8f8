#!/usr/bin/env bash
# Installs the other projects' software that `make interop` runs into .tools/.
# It needs a JDK (17 or later), Maven, Python with pip, Node.js with npm, and kcat.
# With the argument `kafka` it installs Kafka's jars alone, and needs only Maven.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
tools=$(cd "$here/../.." && pwd)/.tools

needs=(javac mvn python3 npm kcat)
[[ ${1-} == kafka ]] && needs=(mvn)
for program in "${needs[@]}"; do
	command -v "$program" >/dev/null ||
		{ echo "make interop needs $program on the PATH; .ci/run names the Debian packages" >&2; exit 1; }
done

# once NAME FILE...: runs install_NAME into .tools/NAME, unless these files are as they were last time.
once() {
	local dir=$tools/$1 sum
	sum=$(cat "$0" "${@:2}" | cksum)
	[[ -f $dir/.installed && $(<"$dir/.installed") == "$sum" ]] && return
	echo "installing $dir"
	rm -rf "$dir" && mkdir -p "$dir"
	"install_$1" "$dir"
	echo "$sum" >"$dir/.installed"
}

# copy_jars POM FOLDER
copy_jars() {
	mvn --batch-mode --quiet -f "$1" \
		org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies -DoutputDirectory="$2"
}

install_kafka() { copy_jars "$here/java/pom.xml" "$1"; }

install_connect() { copy_jars "$here/java/connect.pom.xml" "$1"; }

install_java() { javac -Xlint:all,-path -cp "$tools/kafka/*" -d "$1" "$here"/java/*.java; }

# The JVM maps an archive of classes that are parsed and verified already. It serves these jars and this JVM alone.
install_classes() {
	mkdir "$1/rehearsal"
	java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:DumpLoadedClassList="$1/list" -Dorg.slf4j.simpleLogger.defaultLogLevel=error \
		-cp "$tools/kafka/*:$tools/java" Rehearsal "$1/rehearsal" >/dev/null
	rm -r "$1/rehearsal"
	java -Xshare:dump -XX:+UseSerialGC -XX:SharedClassListFile="$1/list" -XX:SharedArchiveFile="$1/kafka.jsa" -cp "$tools/kafka/*" >"$1/log"
}

install_python() {
	python3 -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
		--target "$1" --requirement "$here/python/requirements.txt"
}

install_node() {
	cp "$here/node/package.json" "$1"
	npm install --silent --no-audit --no-fund --prefix "$1"
}

once kafka "$here/java/pom.xml"
[[ ${1-} == kafka ]] && exit
once connect "$here/java/connect.pom.xml"
once java "$here"/java/*
once classes "$here/java/pom.xml" "$here/java/Rehearsal.java" <(java -version 2>&1)
once python "$here/python/requirements.txt"
once node "$here/node/package.json"
