//! Plain data about nodes, which `host` reads and the pure modules judge.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::launch::Address;

/// An address as a URL or a `HOST:PORT` spells it.
pub fn bracketed(ip: IpAddr) -> String {
    if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() }
}

/// A node of the job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its name.
    pub name: String,
    /// Where other nodes reach it. Its name, until it has published an address.
    pub address: String,
    /// What its listeners bind.
    pub bind: String,
    /// The address on each of its interfaces, where it has published them.
    pub interfaces: BTreeMap<String, IpAddr>,
}

impl Node {
    /// A node that is reached at `address` and listens on every address of that family.
    pub fn new(name: &str, address: &str) -> Self {
        let bind = if address.contains(':') { "::" } else { "0.0.0.0" }.to_owned();
        Self {
            name: name.to_owned(),
            address: address.to_owned(),
            bind,
            interfaces: BTreeMap::new(),
        }
    }

    /// A node that keeps to itself.
    pub fn loopback(name: &str) -> Self {
        let interfaces = [("lo".to_owned(), IpAddr::from([127, 0, 0, 1]))].into();
        Self { bind: "127.0.0.1".to_owned(), interfaces, ..Self::new(name, "127.0.0.1") }
    }

    /// A port on it.
    pub fn at(&self, port: u16) -> Address {
        Address::new(&self.address, port)
    }

    /// Its address, where that is known as a number.
    pub fn ip(&self) -> Option<IpAddr> {
        self.address.parse().ok()
    }

    /// The interface whose first address that is.
    pub fn interface(&self) -> Option<&str> {
        self.interfaces
            .iter()
            .find(|(_, ip)| Some(**ip) == self.ip())
            .map(|(name, _)| name.as_str())
    }

    /// Whether no interface was chosen for its listeners.
    pub fn binds_every_address(&self) -> bool {
        self.bind != self.address
    }
}

/// A network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Its name.
    pub name: String,
    /// Whether it is up and has a carrier.
    pub up: bool,
    /// Its addresses, in the kernel's order.
    pub addresses: Vec<IpAddr>,
}

/// A port of an RDMA device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RdmaPort {
    /// The device, such as `mlx5_0`.
    pub device: String,
    /// The port, from 1.
    pub port: u32,
}

/// This node's network.
#[derive(Clone, Debug, Default)]
pub struct Network {
    /// Its interfaces, in the kernel's order.
    pub interfaces: Vec<Interface>,
    /// Its RDMA ports. Absent where `/sys` cannot be read.
    pub rdma: Option<Vec<RdmaPort>>,
}
