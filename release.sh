#!/usr/bin/env bash
# Builds static archives with checksums: ./release.sh VERSION [OS/ARCH...]
# They go to the folder that DIST names, by default dist.
set -euo pipefail
version=${1:?usage: $0 VERSION [OS/ARCH...]}
shift
[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
source=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${DIST:=$source/dist}"
cd "$DIST"

# modules prints the name and folder of all that the binary links, whose terms must travel with it.
modules() {
	echo "go $(go -C "$source" env GOROOT)"
	go -C "$source" list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/ohfw | sort -u
}

archives=()
for target; do
	name=ohfw_${version}_${target/\//_}
	rm -rf "$name"
	mkdir "$name"
	export CGO_ENABLED=0 GOOS=${target%/*} GOARCH=${target#*/}
	go -C "$source" build -trimpath -ldflags "-s -w -X main.version=$version" -o "$PWD/$name/" ./cmd/ohfw
	modules | while read -r module dir; do
		printf '\n======== %s\n\n' "$module"
		find "$dir" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'notice*' -o -iname 'copying*' \) -exec cat {} +
	done >"$name/THIRD-PARTY-LICENSES"
	cp -R "$source"/{README.md,LICENSE,CHANGELOG.md,docs} "$name"
	tar -czf "$name.tar.gz" "$name" # Windows has had tar since 2018.
	rm -rf "$name"
	archives+=("$name.tar.gz")
done
shasum -a 256 "${archives[@]}" | tee SHA256SUMS
