name: inferwire conformance
description: Test a provider of the Copilot runtime's llmInference protocol against SPEC.md.
branding:
  icon: check-circle
  color: blue

inputs:
  command:
    description: Starts the provider. Quotes group words; no shell runs it.
  sdk:
    description: An official SDK to test instead, as NAME, NAME@VERSION or NAME@DIRECTORY.
  baseline:
    description: A file of known failures.
  strict:
    description: With true, a missed SHOULD fails too.
    default: "false"
  options:
    description: More options for `inferwire conform`, such as `--without websocket`.
  reports:
    description: The directory for result.json, junit.xml and report.html.
    default: inferwire-reports

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.13"
        update-environment: false # The provider keeps the job's own Python.

    - name: Install inferwire
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/inferwire"
        "$RUNNER_TEMP/inferwire/bin/pip" install --quiet "$GITHUB_ACTION_PATH"

    # Inputs arrive as variables, so that nothing in them is ever read as code.
    - name: Run the suite
      shell: python
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_SDK: ${{ inputs.sdk }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_REPORTS: ${{ inputs.reports }}
      run: |
        import os, shlex, subprocess, sys, uuid

        def get_input(name):
            return os.environ["INPUT_" + name.upper()].strip()

        def exit_with_error(message):
            print("::error::" + message)
            sys.exit(2)

        if bool(get_input("command")) == bool(get_input("sdk")):
            exit_with_error("Give either the input `command` or the input `sdk`.")
        if get_input("strict").lower() not in ("true", "false"):
            exit_with_error("The input `strict` is true or false.")
        try:
            options, command = shlex.split(get_input("options")), shlex.split(get_input("command"))
        except ValueError as error:
            exit_with_error(f"Cannot split `command` or `options` into words: {error}.")

        arguments = [os.path.join(os.environ["RUNNER_TEMP"], "inferwire/bin/inferwire"), "conform"]
        arguments += [f"--{name}={get_input(name)}" for name in ("sdk", "baseline") if get_input(name)]
        arguments += ["--strict"] if get_input("strict").lower() == "true" else []
        files = {"json": "result.json", "junit": "junit.xml", "html": "report.html"}
        arguments += [f"--{kind}={os.path.join(get_input('reports'), files[kind])}" for kind in files]
        arguments += ["--markdown", os.environ["GITHUB_STEP_SUMMARY"], *options, "--", *command]

        # The log quotes the provider, whose text must not act as a workflow command.
        token = uuid.uuid4().hex
        print(f"::stop-commands::{token}", flush=True)
        status = subprocess.call(arguments)
        print(f"::{token}::")
        sys.exit(status)
