//! A package's folder, and test processes that run in it with an environment of their own.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use tempfile::TempDir;

use super::process::{Process, Signal, scratch};
use crate::support::child_test;

pub struct Project {
    dir: TempDir,
    /// It has the test `child`, which each process runs.
    module: &'static str,
}

impl Project {
    /// The package is a member of a workspace.
    pub fn new(module: &'static str) -> Self {
        let own = Self {
            dir: scratch(),
            module,
        };
        [own.path(""), own.temp()]
            .iter()
            .for_each(|dir| fs::create_dir(dir).unwrap());
        own
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.dir.path().join("my app").join(file)
    }

    /// The processes' TMPDIR.
    pub fn temp(&self) -> PathBuf {
        self.dir.path().join("tmp")
    }

    /// What the processes have left in the library's own folder.
    pub fn leftovers(&self) -> Vec<PathBuf> {
        let list = |dir| {
            fs::read_dir(dir)
                .unwrap()
                .map(|entry| entry.unwrap().path())
        };
        list(self.temp()).flat_map(list).collect()
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), content).unwrap();
    }

    pub fn start(&self, part: &str, environment: &[(&str, &str)]) -> Process {
        let mut command = child_test(self.module);
        command.env_clear();
        let inherited = [
            "PATH",
            "LD_LIBRARY_PATH",
            "RACE_POSTGRES_BIN",
            "RACE_MYSQL_BIN",
        ];
        command
            .envs(std::env::vars_os().filter(|(name, _)| inherited.iter().any(|own| name == own)));
        command
            .env("CARGO_MANIFEST_DIR", self.path(""))
            .env("HOME", self.dir.path())
            .env("TMPDIR", self.temp());
        command.env("PART", part).envs(environment.iter().copied());
        // SAFETY: one system call. A shell's background job would otherwise pass on that it ignores
        // SIGINT.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        Process::start(&mut command, Signal::KILL)
    }
}
