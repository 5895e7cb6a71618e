#!/usr/bin/env bash
# Writes a release into dist/: all that is needed to run Loopcar without this checkout.
source "$(dirname "$0")/lib.sh"
cd "$root" || exit
hack/tools.sh chart

release=$(version)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf dist
mkdir dist

helm package charts/loopcar --destination dist >/dev/null
kubectl kustomize config/default >dist/install.yaml

for arch in amd64 arm64; do
  hack/images.sh "$work/images" "$arch"
  for image in loopcar-operator loopcar-sidecar; do
    mv "$work/images/$image.tar" "dist/$image-image_${release}_linux_$arch.tar"
  done
done

for platform in {linux,darwin,windows}_{amd64,arm64}; do
  say "Building the programs for $platform"
  [[ $platform == linux_* ]] && packages=./cmd/... || packages=./cmd/kubectl-loopcar
  GOOS=${platform%_*} GOARCH=${platform#*_} hack/build.sh "$work/$platform" "$packages"
  cp LICENSE "$work/$platform/"
  (cd "$work/$platform" && tar --create --owner 0 --group 0 --numeric-owner --mtime @0 -- *) |
    gzip --no-name >"dist/loopcar_${release}_$platform.tar.gz"
done

(cd dist && sha256sum -- * >"$work/SHA256SUMS")
mv "$work/SHA256SUMS" dist/
ls -1 dist
