//! Finding out what could still move a run from outside it: sockets, threads and processes.

use std::time::Duration;

use super::runtime::Flavor;
use super::runtimes::Runtimes;
use crate::core::{Origin, Outside, Run};
use crate::ids::{ActorId, ConnId, RuntimeId};
use crate::proxy::Proxy;
use crate::sys::descriptors::{self, Tcp, Watched};
use crate::sys::interrupt;
use crate::sys::threads::{Activity, Lineage};

/// The sockets of a run, at one moment.
#[derive(Default, PartialEq)]
pub(super) struct Sockets {
    /// Those that its runtimes watch.
    tcp: Vec<(RuntimeId, Tcp)>,
    /// How many lead to the proxy's socket file.
    to_socket_file: usize,
    /// The runtime of each other descriptor that can be made ready from outside.
    other: Vec<RuntimeId>,
    /// The proxy's ends. A connection of a pool has no TCP state, and a client that is logging in
    /// no id.
    at_proxy: Vec<(Option<ConnId>, Option<Tcp>)>,
    proxy_port: u16,
}

fn is_pair(a: &Tcp, b: &Tcp) -> bool {
    a.peer == Some(b.local) && b.peer == Some(a.local)
}

/// Bytes that wait because their receiver does not read are not on their way.
fn is_in_flight(from: &Tcp, to: &Tcp) -> bool {
    from.written > to.arrived && !to.has_unread
}

impl Sockets {
    pub fn read(runtimes: &Runtimes, proxy: &Proxy) -> Self {
        let mut sockets = Self {
            proxy_port: proxy.port(),
            ..Self::default()
        };
        for runtime in runtimes.iter() {
            for watched in runtime
                .parking
                .epoll()
                .iter()
                .flat_map(|epoll| epoll.watched(proxy.folder()))
            {
                match watched {
                    Watched::Tcp(tcp) => sockets.tcp.push((runtime.id(), tcp)),
                    Watched::Unix { is_to_folder: true } => sockets.to_socket_file += 1,
                    Watched::Unix {
                        is_to_folder: false,
                    }
                    | Watched::Other => sockets.other.push(runtime.id()),
                    Watched::Passive => {}
                }
            }
        }
        sockets.at_proxy = proxy
            .clients()
            .sockets()
            .map(|(conn, fd)| (conn, descriptors::tcp(fd)))
            .collect();
        sockets
    }

    fn other_end(&self, tcp: &Tcp) -> Option<&Tcp> {
        let of_runtimes = self.tcp.iter().map(|(_, other)| other);
        let of_proxy = self.at_proxy.iter().filter_map(|(_, other)| other.as_ref());
        of_proxy
            .chain(of_runtimes)
            .find(|other| is_pair(tcp, other))
    }

    fn is_to_proxy(&self, tcp: &Tcp) -> bool {
        tcp.peer
            .is_some_and(|peer| peer.ip().is_loopback() && peer.port() == self.proxy_port)
    }

    /// The TCP sockets that lead out of the run.
    fn leading_out(&self) -> impl Iterator<Item = &(RuntimeId, Tcp)> {
        self.tcp
            .iter()
            .filter(move |(_, tcp)| !self.is_to_proxy(tcp) && self.other_end(tcp).is_none())
    }

    /// The runtimes with a socket or pipe that leads out of the run.
    fn open(&self) -> Vec<RuntimeId> {
        self.leading_out()
            .map(|(runtime, _)| *runtime)
            .chain(self.other.iter().copied())
            .collect()
    }

    pub fn has_any_on(&self, runtime: RuntimeId) -> bool {
        self.other.contains(&runtime) || self.tcp.iter().any(|(own, _)| *own == runtime)
    }

    fn remote(&self, run: &Run) -> Vec<ConnId> {
        let connections = || {
            self.at_proxy
                .iter()
                .filter_map(|(id, tcp)| Some(((*id)?, run.connections().get((*id)?)?, tcp)))
        };
        let of_pools = connections()
            .filter(|(_, conn, _)| conn.origin() == Origin::Pool)
            .count();
        let mut remote = Vec::new();
        for (id, conn, tcp) in connections() {
            let is_remote = match conn.origin() {
                Origin::Url => tcp
                    .as_ref()
                    .is_none_or(|tcp| !self.tcp.iter().any(|(_, own)| is_pair(own, tcp))),
                // Unix sockets cannot be paired. If one is missing, it may be that of any pool that
                // was handed out.
                Origin::Pool => {
                    self.to_socket_file < of_pools
                        && (conn.home() == ActorId::BODY || run.actors().get(conn.home()).is_lent())
                }
            };
            if is_remote {
                remote.push(id);
            }
        }
        remote
    }

    pub fn describe(&self, run: &Run, threads: Outside) -> Outside {
        let has_bytes_in_flight = |tcp: &Tcp| match self.other_end(tcp) {
            Some(end) => is_in_flight(tcp, end) || is_in_flight(end, tcp),
            // The proxy has yet to hear of it.
            None => tcp.is_established && self.is_to_proxy(tcp),
        };
        Outside {
            open: self.open(),
            unanswered: self
                .leading_out()
                .filter(|(_, tcp)| tcp.is_unanswered)
                .map(|(runtime, _)| *runtime)
                .collect(),
            is_in_flight: self.tcp.iter().any(|(_, tcp)| has_bytes_in_flight(tcp)),
            remote: self.remote(run),
            ..threads
        }
    }
}

/// Whether a thread will act by itself within `limit`.
fn is_active(activity: Activity, limit: Duration) -> bool {
    match activity {
        Activity::Running | Activity::Waiting | Activity::Dozing => true,
        Activity::Polling(timeout) => timeout.is_some_and(|timeout| timeout <= limit),
        Activity::Parked | Activity::Reading => false,
    }
}

/// The other threads and processes. `limit` is what is left of the test's time.
pub(super) fn threads(lineage: &Lineage, runtimes: &Runtimes, limit: Duration) -> Outside {
    let mut outside = Outside::default();
    let Some(census) = lineage.census() else {
        let has_workers = runtimes
            .iter()
            .any(|runtime| runtime.flavor == Flavor::MultiThread);
        outside.active_threads = runtimes
            .iter()
            .map(|runtime| runtime.blocking_threads())
            .sum::<usize>()
            + usize::from(has_workers);
        outside.has_active_strangers = true;
        outside.may_hear_from_strangers = true;
        return outside;
    };
    for activity in census.descendants {
        outside.has_busy_threads |= matches!(activity, Activity::Running | Activity::Waiting);
        if is_active(activity, limit) {
            outside.active_threads += 1;
        } else if activity != Activity::Parked {
            outside.reading_threads += 1;
        }
    }
    outside.has_child_processes = census.has_children;
    outside.has_other_tests = census.has_other_tests;
    outside.may_hear_from_strangers = census
        .strangers
        .iter()
        .any(|activity| *activity != Activity::Parked)
        || interrupt::has_other_listeners();
    outside.has_active_strangers = census
        .strangers
        .into_iter()
        .any(|activity| is_active(activity, limit));
    outside
}

/// Whether a thread that the test has started, such as a worker of its runtime, is on a processor.
pub(super) fn is_any_thread_running(lineage: &Lineage) -> bool {
    lineage
        .census()
        .is_some_and(|census| census.descendants.contains(&Activity::Running))
}
