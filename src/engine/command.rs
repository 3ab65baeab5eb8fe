//! Reads a command line that may be wrapped in `env`, `numactl`, `nsys`, a script or `sh -c`.

use std::path::Path;

use crate::launch::{Address, Check, Env, Probe, Readiness};

/// Programs whose arguments may mention a server without starting it.
const NOT_WRAPPERS: &[&str] = &["echo", "printf", "grep", "pgrep", "pkill"];

/// A command line and the variables that it will see.
pub struct Command<'a> {
    words: Vec<String>,
    env: &'a Env,
    inherited: &'a Env,
}

/// The words after a program's name.
#[derive(Clone, Copy)]
pub struct Arguments<'a>(pub &'a [String]);

/// What a command line says of its server.
#[derive(Debug, Default)]
pub struct Reading {
    /// Where it binds, if it takes requests over TCP.
    pub address: Option<Address>,
    /// Whether that address is for clients, and not only for probes.
    pub serves_clients: bool,
    /// How to know that it is ready.
    pub readiness: Readiness,
    /// Why there is no probe, where there should be one.
    pub doubt: Option<String>,
    /// The variables that would give it a host and a port to be probed on.
    pub needs_port_in: Option<[&'static str; 2]>,
    /// How the titles of the processes that it cannot serve without begin.
    pub inner_processes: &'static [&'static str],
    /// Whether it is set up to outlive those processes.
    pub replaces_inner: bool,
}

impl Reading {
    /// A server on `host`, at `port` as the command line spells it.
    pub fn listening(host: &str, port: &str, probe: impl FnOnce(&Address) -> Probe) -> Self {
        let Some(port) = port.parse().ok().filter(|port| *port > 0 && !host.contains('$')) else {
            return Self::doubtful("its address is not written out on the command line");
        };
        let address = Address::new(host, port);
        let readiness = Readiness::Probe(probe(&address));
        Self { readiness, address: Some(address), serves_clients: true, ..Self::default() }
    }

    /// A server that cannot be found, for this reason.
    pub fn doubtful(reason: &str) -> Self {
        Self { doubt: Some(reason.to_owned()), ..Self::default() }
    }
}

/// For a server that speaks TLS or gRPC, neither of which stoker does.
pub fn accepts_connections(address: &Address) -> Probe {
    Probe::repeating(Check::connect(address))
}

/// For a server whose `/health` tells the truth and generates nothing.
pub fn healthy(address: &Address) -> Probe {
    Probe::repeating(Check::get(address, "/health"))
}

fn file_name(word: &str) -> &str {
    Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or(word)
}

impl<'a> Command<'a> {
    /// Nothing, if the command only prints something and exits.
    pub fn new(argv: &[String], env: &'a Env, inherited: &'a Env) -> Option<Self> {
        let words = last_command_of_script(argv).unwrap_or_else(|| argv.to_vec());
        let only_prints = NOT_WRAPPERS.contains(&file_name(words.first()?))
            || words
                .iter()
                .any(|word| word == "-h" || word == "--version" || word.starts_with("--help"));
        (!only_prints).then_some(Self { words, env, inherited })
    }

    /// The arguments of `python -m MODULE`, for any of `modules`.
    pub fn module(&self, modules: &[&str]) -> Option<Arguments<'_>> {
        let is_run =
            |pair: &[String]| ["-m", "-um"].contains(&&*pair[0]) && modules.contains(&&*pair[1]);
        Some(Arguments(&self.words[self.words.windows(2).position(is_run)? + 2..]))
    }

    /// The arguments of the program `name`, in whatever folder.
    pub fn program(&self, name: &str) -> Option<Arguments<'_>> {
        let position = self.words.iter().position(|word| file_name(word) == name)?;
        Some(Arguments(&self.words[position + 1..]))
    }

    /// The arguments of `name subcommand`.
    pub fn subcommand(&self, name: &str, subcommand: &str) -> Option<Arguments<'_>> {
        let is_run = |pair: &[String]| file_name(&pair[0]) == name && pair[1] == subcommand;
        Some(Arguments(&self.words[self.words.windows(2).position(is_run)? + 2..]))
    }

    /// A variable, as `env NAME=VALUE` on the command line, the launch or the node sets it.
    pub fn variable(&self, name: &str) -> Option<&str> {
        let assigned =
            self.words.iter().rev().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        assigned.or_else(|| self.env.get(name).or(self.inherited.get(name)).map(String::as_str))
    }
}

/// A script lives as long as its last command, so that is the one to probe.
fn last_command_of_script(argv: &[String]) -> Option<Vec<String>> {
    let runs_script = |words: &&[String]| {
        ["sh", "bash"].contains(&file_name(&words[0]))
            && words[1].starts_with('-')
            && words[1].ends_with('c')
    };
    let script = argv.windows(3).find(runs_script)?[2].replace("\\\n", " ");
    // With `exec "$@"` the command follows the script.
    if script.contains("$@") {
        return None;
    }
    let words = shlex::split(&script.trim_end().replace('\n', " ; "))?;
    let is_end = |word: &String| word.ends_with(';') || ["&&", "||", "&"].contains(&word.as_str());
    Some(words.rsplit(is_end).next()?.to_vec())
}

impl<'a> Arguments<'a> {
    fn after(self, name: &str) -> Option<(Option<&'a str>, usize)> {
        self.0.iter().enumerate().rev().find_map(|(position, word)| {
            let (flag, inline) =
                word.split_once('=').map_or((&**word, None), |(f, v)| (f, Some(v)));
            crate::yaml::same_key(flag, name).then_some((inline, position + 1))
        })
    }

    /// Whether the flag `name`, with its dashes, is given.
    pub fn has(self, name: &str) -> bool {
        self.after(name).is_some()
    }

    /// Its last value, as argparse would take it.
    pub fn value(self, name: &str) -> Option<&'a str> {
        let (inline, next) = self.after(name)?;
        inline.or(self.0.get(next).map(String::as_str))
    }

    /// Whether a rank flag makes this a process that takes no requests.
    pub fn is_follower(self, rank_flag: &str) -> bool {
        self.value(rank_flag).is_some_and(|rank| rank != "0")
    }
}

#[cfg(test)]
mod tests {
    use crate::launch::Env;

    fn address_of(line: &str) -> Option<String> {
        let reading = crate::engine::read(&shlex::split(line).unwrap(), &Env::new(), &Env::new())?;
        Some(
            reading
                .address
                .map_or(reading.doubt.map_or("none", |_| "doubt").into(), |a| a.to_string()),
        )
    }

    #[test]
    fn servers_are_found_behind_their_wrappers() {
        for (line, address) in [
            ("vllm serve m", "0.0.0.0:8000"),
            ("numactl -m 0 /v/bin/vllm serve m --port 1 --host ::1 --port=2", "[::1]:2"),
            ("python -u -m vllm.entrypoints.openai.api_server --port 3", "0.0.0.0:3"),
            ("vllm serve m --headless", "none"),
            ("vllm serve --config c.yaml", "doubt"),
            ("python3 -m sglang.launch_server --model-path m", "127.0.0.1:30000"),
            ("sglang serve --node-rank 1", "none"),
            ("trtllm-llmapi-launch trtllm-serve m --port 4", "localhost:4"),
            ("trtllm-serve disaggregated -c ser.yaml", "doubt"),
            ("python3 -m atom.entrypoints.openai_server --port 9 --server-port 5", "0.0.0.0:5"),
            ("env DYN_HTTP_PORT=6 python -m dynamo.frontend", "0.0.0.0:6"),
            ("vllm-router --worker-urls x", "127.0.0.1:30000"),
            ("bash -lc 'cd /x && exec vllm serve m --port 7'", "0.0.0.0:7"),
            ("bash -c 'vllm serve m --port $PORT'", "doubt"),
        ] {
            assert_eq!(address_of(line).as_deref(), Some(address), "{line}");
        }
    }

    #[test]
    fn other_commands_are_not_servers() {
        for line in [
            "vllm bench serve",
            "vllm serve --help",
            "echo vllm serve",
            "sh -c 'vllm serve m & ./bench'",
        ] {
            assert_eq!(address_of(line), None, "{line}");
        }
    }
}
