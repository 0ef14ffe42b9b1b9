# shellcheck shell=bash disable=SC2034 # The scripts that source this use its variables.
# What tests/run, tests/lint and tests/demo need, set up on Debian 12. Source it from the top of the tree.

CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/diskwarden
BUILDS=$PWD/build-tests
PYTHON=/usr/bin/python3

KUBERNETES_VERSION=1.34.3
KUBERNETES_RELEASES=${KUBERNETES_RELEASES:-https://dl.k8s.io/release}

BUILD_PACKAGES=(
    autoconf automake gcc git libc6-dev make pkgconf
    libaio-dev libblkid-dev libcmocka-dev libcurl4-openssl-dev libglib2.0-dev libjson-c-dev
    libiscsi-dev libnghttp2-dev libprotobuf-c-dev libsystemd-dev protobuf-c-compiler
    libmicrohttpd-dev libmount-dev libseccomp-dev libssl-dev libudev-dev libwslay-dev libyaml-dev
)
RIG_PACKAGES=(ca-certificates curl e2fsprogs fdisk iproute2 mount openssl procps python3-yaml util-linux)

export PATH=$CACHE/debian/usr/bin:$CACHE/debian/usr/sbin:$CACHE/debian/bin:$PATH:/usr/sbin:/sbin
export PYTHONPATH=$PWD/tests PYTHONDONTWRITEBYTECODE=1

say() {
    echo "== $*" >&2
}

die() {
    echo "$0: $*" >&2
    exit 1
}

need_root() {
    ((EUID == 0)) || die "run this as root: it $*"
}

refresh_apt() {
    if [[ ! ${apt_is_fresh:-} ]]; then
        apt-get -qq update
        apt_is_fresh=1
    fi
}

install_packages() {
    local package missing=()
    for package; do
        if ! dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>&1 | grep -qx installed; then
            missing+=("$package")
        fi
    done
    if ((${#missing[@]})); then
        need_root "has to install ${missing[*]}"
        say "installing ${missing[*]}"
        refresh_apt
        DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install \
            --no-install-recommends --no-remove "${missing[@]}" </dev/null >/dev/null
    fi
}

# For packages that would start a service, or displace another package, if they were installed.
unpack_packages() {
    local package download
    for package; do
        [[ -e $CACHE/debian/$package.unpacked ]] && continue
        say "unpacking $package into $CACHE/debian"
        refresh_apt
        mkdir -p "$CACHE/debian"
        download=$(mktemp -d "$CACHE/download.XXXXXX")
        (cd "$download" && apt-get -qq -o APT::Sandbox::User=root download "$package")
        dpkg-deb --extract "$download"/*.deb "$CACHE/debian"
        rm -r "$download"
        touch "$CACHE/debian/$package.unpacked"
    done
}

# download_kubernetes DIRECTORY PROGRAM...: a program gets its name only once its checksum is right.
download_kubernetes() {
    local directory=$1 program url expected actual
    shift
    mkdir -p "$directory"
    for program; do
        [[ -x $directory/$program ]] && continue
        url=$KUBERNETES_RELEASES/v$KUBERNETES_VERSION/bin/linux/$(dpkg --print-architecture)/$program
        say "downloading $url"
        expected=$(curl -fsSL --retry 3 "$url.sha256") || die "cannot download $url.sha256"
        curl -fsSL --retry 3 -o "$directory/$program.part" "$url" || die "cannot download $url"
        actual=$(sha256sum <"$directory/$program.part")
        if [[ ${actual%% *} != "${expected%% *}" ]]; then
            rm "$directory/$program.part"
            die "$url does not match its published SHA-256 checksum"
        fi
        chmod +x "$directory/$program.part"
        mv "$directory/$program.part" "$directory/$program"
    done
}

# If one of these programs is missing, all come from the cache, so that their versions agree.
provide_kubernetes() {
    local program prefix lacking=
    for program; do
        [[ ${KUBEBUILDER_ASSETS:-} && -x $KUBEBUILDER_ASSETS/$program ]] ||
            command -v "$program" >/dev/null || lacking=1
    done
    [[ $lacking ]] || return 0

    if command -v micromamba >/dev/null; then
        local series=${KUBERNETES_VERSION%.*}
        prefix=$CACHE/kubernetes-conda-$series
        if [[ ! -e $prefix/complete ]]; then
            say "installing Kubernetes $series into $prefix"
            rm -rf "$prefix"
            micromamba create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge \
                "kubernetes-server=$series" "kubernetes-client=$series" >&2
            touch "$prefix/complete"
        fi
    else
        prefix=$CACHE/kubernetes-$KUBERNETES_VERSION
        download_kubernetes "$prefix/bin" "$@"
    fi
    export KUBEBUILDER_ASSETS=$prefix/bin
}

# Prints, NUL-terminated, the files that .gitignore does not exclude. The empty repository makes
# that work in a tree that is no checkout, or is another user's.
project_files() {
    [[ -d $BUILDS/empty.git ]] || git init --quiet --bare --initial-branch=none "$BUILDS/empty.git"
    git --git-dir="$BUILDS/empty.git" --work-tree=. ls-files -z --others --exclude-standard -- "$@"
}

# Builds work from a copy, because autoconf refuses a tree in which someone has run ./configure.
copy_source() {
    mkdir -p "$BUILDS/source"
    if [[ -e $BUILDS/copied ]]; then
        (cd "$BUILDS/source" && xargs -0 rm -f <../copied)
    fi
    project_files . >"$BUILDS/copied"
    xargs -0 cp --parents --no-dereference --preserve=mode,timestamps -t "$BUILDS/source" <"$BUILDS/copied"
    [[ -e $BUILDS/source/Makefile.in ]] || quietly autoreconf --install "$BUILDS/source"
}

quietly() {
    local output
    output=$("$@" 2>&1) || die "$* failed:"$'\n'"$output"
}

# build plain|unoptimised|sanitized|coverage TARGET [VARIABLE=VALUE]
build() {
    local directory=$BUILDS/$1 options=(--enable-werror)
    [[ $1 != sanitized ]] || options+=(--enable-sanitizers CFLAGS='-O1 -g1')
    [[ $1 != unoptimised ]] || options+=(CFLAGS=-O0)
    say "building $2 in ${directory#"$PWD"/}"
    mkdir -p "$directory"
    [[ -e $directory/Makefile ]] || quietly env --chdir="$directory" ../source/configure "${options[@]}"
    quietly make -C "$directory" -s -j"$(nproc)" "${@:2}"
}
