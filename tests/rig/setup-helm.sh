# shellcheck shell=bash
# Helm, OpenTofu and its Helm provider, for the tests of packaging/. Source it after setup.sh.

HELM_VERSION=4.2.0
TOFU_VERSION=1.11.5
PROVIDER_VERSION=3.1.2
HELM_RELEASES=${HELM_RELEASES:-https://get.helm.sh}
TOFU_RELEASES=${TOFU_RELEASES:-https://github.com/opentofu/opentofu/releases/download}
PROVIDER_RELEASES=${PROVIDER_RELEASES:-https://releases.hashicorp.com/terraform-provider-helm}

# download_checked DIRECTORY URL ARCHIVE CHECKSUMS: both files are at URL.
download_checked() {
    say "downloading $2/$3"
    curl -fsSL --retry 3 -o "$1/sums" "$2/$4" || die "cannot download $2/$4"
    curl -fsSL --retry 3 -o "$1/$3" "$2/$3" || die "cannot download $2/$3"
    (cd "$1" && awk -v name="$3" '$2 == name' sums | sha256sum --check --status) ||
        die "$2/$3 does not match its published SHA-256 checksum"
}

download_helm() {
    local prefix=$1 architecture name
    architecture=$(dpkg --print-architecture)
    mkdir -p "$prefix/bin"

    name=helm-v$HELM_VERSION-linux-$architecture.tar.gz
    download_checked "$prefix" "$HELM_RELEASES" "$name" "$name.sha256sum"
    tar -xzf "$prefix/$name" -C "$prefix/bin" --strip-components=1 "linux-$architecture/helm"

    name=tofu_$TOFU_VERSION
    download_checked "$prefix" "$TOFU_RELEASES/v$TOFU_VERSION" "${name}_linux_$architecture.tar.gz" "${name}_SHA256SUMS"
    tar -xzf "$prefix/${name}_linux_$architecture.tar.gz" -C "$prefix/bin" tofu

    name=terraform-provider-helm_$PROVIDER_VERSION
    download_checked "$prefix" "$PROVIDER_RELEASES/$PROVIDER_VERSION" "${name}_linux_$architecture.zip" "${name}_SHA256SUMS"
    "$PYTHON" -m zipfile --extract "$prefix/${name}_linux_$architecture.zip" "$prefix/provider"
    install "$prefix"/provider/terraform-provider-helm* "$prefix/bin/terraform-provider-helm"
}

provide_helm() {
    local prefix=$CACHE/helm-$HELM_VERSION-$TOFU_VERSION-$PROVIDER_VERSION
    if [[ ! -e $prefix/complete ]]; then
        say "installing Helm and OpenTofu into $prefix"
        rm -rf "$prefix"
        if command -v micromamba >/dev/null; then
            micromamba create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge \
                "kubernetes-helm=${HELM_VERSION%.*}" "opentofu=${TOFU_VERSION%.*}" \
                "terraform-provider-helm=${PROVIDER_VERSION%.*}" >&2
            ln -s "$(find "$prefix/plugins" -type f -name 'terraform-provider-helm*')" "$prefix/bin/terraform-provider-helm"
        else
            download_helm "$prefix"
        fi
        touch "$prefix/complete"
    fi
    export PATH=$prefix/bin:$PATH
}
