//! Creates a namespace for one test, and runs `kubectl`, `helm` and `sluice` in it.

use std::process::Command;

use crate::{CommandOutput, create_command, get_repository_path, run_command, wait_until};

/// The `kubectl` arguments that select the operator's pods.
pub const OPERATOR_PODS: &str =
    "pods --namespace sluice-system --selector app.kubernetes.io/component=operator";

/// The `kubectl` commands whose output a failing test prints.
const DIAGNOSTIC_COMMANDS: [&str; 5] = [
    "get pods,replicasets,sluice --output wide",
    "get events --field-selector type=Warning",
    "get events --field-selector involvedObject.kind=CanaryRelease",
    "logs --selector sluice.dev/inject --all-containers --prefix --tail 8",
    "logs --namespace sluice-system --selector app.kubernetes.io/component=operator --tail 20",
];

/// The namespace of one test, with a load generator pod named `visitor`. Dropping it deletes it.
pub struct Namespace {
    pub(super) name: &'static str,
}

/// Reads the file `name` in `examples/shop`.
pub fn read_example(name: &str) -> String {
    std::fs::read_to_string(get_repository_path("examples/shop").join(name)).unwrap()
}

impl Namespace {
    /// Creates the namespace `name`, which enforces `pod_security_level`.
    pub fn create(name: &'static str, pod_security_level: &str) -> Self {
        // These tests kill pods and stop the operator.
        let is_throwaway_cluster = std::env::var_os("SLUICE_THROWAWAY_CLUSTER").is_some();
        assert!(
            is_throwaway_cluster,
            "SLUICE_THROWAWAY_CLUSTER is unset: this suite needs a temporary cluster; run `make test-cluster`"
        );
        let namespace = Self { name };
        namespace.run_kubectl(&format!("create namespace {name}")).expect_success();
        let label = format!("pod-security.kubernetes.io/enforce={pod_security_level}");
        namespace.run_kubectl(&format!("label namespace {name} {label}")).expect_success();
        wait_until(
            || namespace.apply_manifests(&read_example("load-generator.yaml")),
            |output| output.is_success,
        );
        namespace
    }

    /// Runs `command` with `arguments`, which are split at spaces, and inserts `--namespace` after
    /// the first argument.
    fn run_program(&self, mut command: Command, arguments: &str, stdin: &str) -> CommandOutput {
        let mut arguments = arguments.split(' ');
        command.args(arguments.next()).args(["--namespace", self.name]).args(arguments);
        run_command(&mut command, stdin)
    }

    /// Runs `kubectl`. A `--namespace` in `arguments` overrides this namespace.
    pub fn run_kubectl(&self, arguments: &str) -> CommandOutput {
        self.run_program(Command::new("kubectl"), arguments, "")
    }

    /// Runs a `kubectl` command that takes `--filename`, with `stdin` as that file.
    pub fn run_kubectl_with_stdin(&self, arguments: &str, stdin: &str) -> CommandOutput {
        self.run_program(Command::new("kubectl"), &format!("{arguments} --filename -"), stdin)
    }

    /// Runs `helm`.
    pub fn run_helm(&self, arguments: &str) -> CommandOutput {
        self.run_program(Command::new("helm"), arguments, "")
    }

    /// Runs `sluice`.
    pub fn run_sluice(&self, arguments: &str) -> CommandOutput {
        self.run_program(create_command("sluice"), arguments, "")
    }

    /// Runs the shell script `script` in `container` of `pod`.
    pub fn run_shell(&self, pod: &str, container: &str, script: &str) -> CommandOutput {
        let arguments = format!("exec --stdin {pod} --container {container} -- sh");
        self.run_program(Command::new("kubectl"), &arguments, script)
    }

    /// Runs `kubectl apply` on `manifests`.
    pub fn apply_manifests(&self, manifests: &str) -> CommandOutput {
        self.run_kubectl_with_stdin("apply", manifests)
    }

    /// Evaluates the JSONPath template `jsonpath` on `objects`.
    pub fn get_jsonpath(&self, objects: &str, jsonpath: &str) -> String {
        self.run_kubectl(&format!("get {objects} --output jsonpath={jsonpath}")).stdout
    }

    /// Waits until the JSONPath template `jsonpath` of `objects` evaluates to `expected`.
    #[track_caller]
    pub fn wait_for_jsonpath(&self, objects: &str, jsonpath: &str, expected: &str) {
        wait_until(|| self.get_jsonpath(objects, jsonpath), |actual| actual == expected);
    }

    /// Waits until `resource` is `Ready` at its current generation in exactly `pod_count` pods.
    #[track_caller]
    pub fn wait_until_applied(&self, resource: &str, pod_count: u32) {
        let generation = self.get_jsonpath(resource, "{.metadata.generation}");
        let jsonpath = "{.status.observedGeneration},{.status.pods},{.status.conditions[0].reason}";
        let expected = format!("{generation},{pod_count}/{pod_count},InForce");
        self.wait_for_jsonpath(resource, jsonpath, &expected);
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for arguments in DIAGNOSTIC_COMMANDS {
                let CommandOutput { stdout, stderr, .. } = self.run_kubectl(arguments);
                eprintln!("--- kubectl {arguments}\n{stdout}{stderr}");
            }
        }
        self.run_kubectl(&format!("delete namespace {} --wait=false", self.name));
    }
}
