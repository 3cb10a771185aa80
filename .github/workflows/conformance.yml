# The real CLIs against a scripted model: at their pinned versions for each change, and at their newest each week.
name: conformance

on:
  workflow_call:
  workflow_dispatch:
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"
  UNDERSTUDY_TEST_NEWEST: ${{ (github.event_name == 'schedule' || github.event_name == 'workflow_dispatch') && '1' || '' }}

jobs:
  real:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y git-lfs git-crypt
      - if: runner.os == 'macOS'
        run: brew install git-lfs git-crypt
      - run: cargo build --locked --example fake_cli
      - run: cargo test --locked --test real -- --skip another_machine
      # Last, so that the cases above run under Ubuntu's own limit on user namespaces.
      - name: Addresses of other machines, in a network namespace
        if: runner.os == 'Linux'
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          cargo test --locked --test real another_machine
