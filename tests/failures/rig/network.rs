//! A network namespace for each machine, joined by a bridge, and the means to cut them apart.
//!
//! The caller must be in network and mount namespaces of its own, so that none of this touches the
//! real machine and all of it goes when the process ends.

use crate::harness::Sandbox;
use std::fs;

pub struct Network(());

impl Network {
    pub fn new(sandbox: &Sandbox) -> Network {
        let devices = fs::read_to_string("/proc/self/net/dev").unwrap();
        assert!(!sandbox.sh("ip -o address").contains("inet"), "this is not a new namespace:\n{devices}");
        sandbox.sh("mount -t tmpfs tmpfs /run
            ip link add name switch type bridge
            ip address add 10.77.0.254/24 dev switch
            ip link set switch up");
        Network(())
    }

    /// Makes the machine's namespace, and gives its IP address.
    pub fn plug_in(&self, sandbox: &Sandbox, name: &str, number: usize) -> String {
        let ip = format!("10.77.0.{number}");
        sandbox.sh(&format!(
            "ip netns add {name}
            ip link add name to-{name} type veth peer name eth0 netns {name}
            ip link set to-{name} master switch up
            {} sh -c 'ip address add {ip}/24 dev eth0; ip link set eth0 up; ip link set lo up'",
            self.enter(name).join(" ")
        ));
        ip
    }

    /// The words that run a command on the machine.
    pub fn enter(&self, name: &str) -> Vec<String> {
        vec!["nsenter".into(), format!("--net=/run/netns/{name}")]
    }

    /// From now on the machine silently drops packets from these addresses, and from no others.
    pub fn deafen(&self, sandbox: &Sandbox, name: &str, to: &[&str]) {
        let drops: String = to.iter().map(|ip| format!("add rule ip cut in ip saddr {ip} drop;")).collect();
        sandbox.sh(&format!(
            "{} nft 'flush ruleset; add table ip cut;
                add chain ip cut in {{ type filter hook input priority 0; }}; {drops}'",
            self.enter(name).join(" ")
        ));
    }

    /// Limits what the machine sends. `rate` is as `tc` spells it.
    pub fn throttle(&self, sandbox: &Sandbox, name: &str, rate: &str) {
        let enter = self.enter(name).join(" ");
        sandbox.sh(&format!("{enter} tc qdisc replace dev eth0 root tbf rate {rate} burst 16k latency 50ms"));
    }
}
