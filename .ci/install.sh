# shellcheck shell=bash
# Installs what the checks need and the machine lacks.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/pgevents-ci

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_debian_packages() {
    local package missing=()
    for package in "$@"; do
        if [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
            missing+=("$package")
        fi
    done
    ((${#missing[@]} > 0)) || return 0
    as_root apt-get update
    without_services as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install --yes --no-install-recommends "${missing[@]}"
}

# Debian starts a service as it installs it, unless policy-rc.d exits with 101. A policy that the
# machine already has is left in charge.
without_services() (
    policy=/usr/sbin/policy-rc.d
    if [[ ! -e $policy ]]; then
        trap 'as_root rm -f "$policy"' EXIT
        printf '#!/bin/sh\nexit 101\n' | as_root install --mode=755 /dev/stdin "$policy"
    fi
    "$@"
)

# Under root the servers run as `nobody`, who cannot enter root's home.
postgresql_prefix() {
    if ((EUID == 0)); then
        echo "/var/cache/pgevents-ci/postgresql-$1"
    else
        echo "$cache/postgresql-$1"
    fi
}

install_postgresql() {
    local version prefix
    for version in "$@"; do
        prefix=$(postgresql_prefix "$version")
        [[ ! -x $prefix/bin/postgres ]] || continue
        if ! command -v micromamba >/dev/null; then
            echo "PostgreSQL $version comes from conda-forge: install micromamba and put it on PATH" >&2
            return 1
        fi
        (
            umask 022
            micromamba create --yes --quiet --root-prefix "$cache/micromamba" --prefix "$prefix" \
                --override-channels --channel conda-forge "postgresql=$version"
        )
    done
}

install_sqlx_cli() {
    export PATH=$cache/sqlx/bin:$PATH
    [[ $(sqlx --version 2>/dev/null) != "sqlx-cli $1" ]] || return 0
    cargo install sqlx-cli --locked --version "$1" --debug --no-default-features --features postgres --root "$cache/sqlx"
}
