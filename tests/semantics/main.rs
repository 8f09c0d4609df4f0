//! What a file does, checked on real mounts.

#[path = "../harness/mod.rs"]
mod harness;

#[test]
fn a_sandbox_leaves_nothing_behind() {
    let sandbox = harness::Sandbox::new();
    sandbox.sh("setsid sleep 1000 >/dev/null 2>&1 &");
    harness::wait_until("the daemon to start", || {
        sandbox.processes().iter().any(|pid| pid.arguments() == ["sleep", "1000"])
    });
    let (daemon, root) = (sandbox.process_with(&["sleep"]), sandbox.root().to_owned());
    daemon.pause();
    drop(sandbox);
    assert!(!daemon.is_running());
    assert!(!root.exists());
}
