#!/usr/bin/env bash
# Provides the programs of some groups in tools/programs.txt. It uses those on PATH, and gets
# the rest with micromamba, from Debian, or as their makers' pinned releases, in that order.
#
#   hack/tools.sh chart|cluster|image|lint|test...
source "$(dirname "$0")/lib.sh"

tools=$root/hack/tools
gotestsum=gotest.tools/gotestsum@v1.13.0

# usable PROGRAM VERSION succeeds if PATH has that program in a version that we can use.
usable() {
  have "$1" || return
  [[ $2 != - ]] || return 0
  case $1 in
    kubectl) [[ $(kubectl version --client 2>&1) =~ $2 ]] ;;
    helm) [[ $(helm version 2>&1) =~ $2 ]] ;;
    *) [[ $("$1" --version 2>&1) =~ $2 ]] ;;
  esac
}

# from_conda PROGRAM PACKAGE=VERSION
from_conda() {
  local prefix=$LOOPCAR_CACHE/conda/${2/=/-}
  if [[ ! -x $prefix/bin/$1 ]]; then
    say "Installing $2 from conda-forge into $prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$2" >&2
  fi
  ln -sf "$prefix/bin/$1" "$LOOPCAR_CACHE/bin/"
}

(($# > 0)) || usage
mkdir -p "$LOOPCAR_CACHE/bin"
wanted=$(IFS='|' && echo ",($*),")
debian=()
while read -r -u 3 program groups deb conda version; do
  [[ ,$groups, =~ $wanted ]] || continue
  # A build from conda-forge may not state its version, but its path does.
  [[ ! $LOOPCAR_CACHE/bin/$program -ef $LOOPCAR_CACHE/conda/${conda/=/-}/bin/$program ]] || continue
  if usable "$program" "$version"; then
    continue
  elif [[ $program == gotestsum ]]; then
    say "Installing $gotestsum into $LOOPCAR_CACHE/bin"
    GOBIN=$LOOPCAR_CACHE/bin go install "$gotestsum"
  elif [[ $conda != - ]] && have micromamba; then
    from_conda "$program" "$conda"
  elif [[ $deb != - ]] && have apt-get; then
    debian+=("$deb")
  else
    "$tools/release.sh" "$program"
  fi
done 3< <(grep -v '^#' "$tools/programs.txt")

((${#debian[@]} == 0)) || "$tools/debian.sh" "${debian[@]}"
