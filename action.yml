name: rdma-emu
description: Puts rdma-emu on the PATH, so that RDMA programs run with no NIC and no root
inputs:
  tarball:
    description: >-
      The path or URL of a tarball that packaging/build has made. Without one, the action builds
      rdma-emu from its own source, and caches the result.
    required: false
    default: ""
runs:
  using: composite
  steps:
    - name: Unpack the tarball
      if: inputs.tarball != ''
      shell: bash
      env:
        TARBALL: ${{ inputs.tarball }}
      run: |
        mkdir -p "$RUNNER_TEMP/rdma-emu/bin"
        if [[ $TARBALL == https://* ]]; then curl --fail --silent --show-error --location "$TARBALL"; else cat -- "$TARBALL"; fi |
          tar -xz -C "$RUNNER_TEMP/rdma-emu/bin" --strip-components 1
    - name: Identify the source
      id: source
      if: inputs.tarball == ''
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        hash=$({ ldd --version; find Cargo.* emu-* -type f -print0 | sort -z | xargs -0 sha256sum; } | sha256sum)
        echo "hash=${hash%% *}" >>"$GITHUB_OUTPUT"
    - name: Look for an earlier build
      id: cache
      if: inputs.tarball == ''
      uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/rdma-emu
        key: rdma-emu-${{ runner.arch }}-${{ steps.source.outputs.hash }}
    - name: Build
      if: inputs.tarball == '' && steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: |
        rustup toolchain install 1.95 --profile minimal --no-self-update
        cargo +1.95 install --locked --path "$GITHUB_ACTION_PATH/emu-cli" --root "$RUNNER_TEMP/rdma-emu" \
          --target-dir "$RUNNER_TEMP/rdma-emu-build"
    - name: Add it to the PATH
      shell: bash
      run: |
        "$RUNNER_TEMP/rdma-emu/bin/rdma-emu" --version
        echo "$RUNNER_TEMP/rdma-emu/bin" >>"$GITHUB_PATH"
