# What test_arm.sh and test_windows.sh share. Each sets HOME_DIR, its folder under build/, and
# WHEELS, its own requirements, and then sources this.

SUITE=(
    tests/test_bits.py
    "tests/kernels/cpu/test_screens.py::test_labels_and_bounds_hold_while_centres_wander[Int8Points]"
    "tests/kernels/cpu/test_screens.py::test_a_screen_settles_most_rows_without_the_recheck[Int8Points]"
    "tests/estimators/test_mixture.py::test_it_follows_scikit_learn_from_the_same_start[cpu-"{full,diag}"]"
    tests/test_memory_limits.py
    tests/cli/test_destinations.py
    "tests/cli/test_saved.py::test_predict_treats_new_rows_as_the_fit_did[kmeans -k 5]"
)

# need PROGRAM HOW: stop unless the program is installed.
need() {
    command -v "$1" >/dev/null || { echo "$1 is missing: $2" >&2; exit 1; }
}

need micromamba "see https://mamba.readthedocs.io. It fetches the other system's Python from conda-forge."
need .venv/bin/uv "run 'make .venv/uv'."

# set_up CONDA_PLATFORM WHEEL_PLATFORM PYTHON_VERSION CONDA_PACKAGES...: put another system's Python
# in $HOME_DIR/python, and its wheels in $HOME_DIR/packages, unless they are up to date.
set_up() {
    [ "$HOME_DIR/installed" -nt pyproject.toml ] && return
    rm -rf "$HOME_DIR"/{python,packages}
    local create=(micromamba create -q -y -r "$PWD/build/conda" --override-channels -c conda-forge)
    "${create[@]}" -p "$HOME_DIR/python" --platform "$1" "python=$3" "${@:4}"
    .venv/bin/uv pip install -q --python .venv --target "$HOME_DIR/packages" \
        --python-platform "$2" --python-version "$3" --only-binary :all: \
        -r pyproject.toml hypothesis pandas pillow pytest "${WHEELS[@]}"
    touch "$HOME_DIR/installed"
}
