//! Linux. Landlock holds the boundary for writing and hides the home's credentials. A seccomp listener
//! holds what Landlock cannot: `.git`, ignored data, addresses and signals. Neither needs root or a namespace.

mod calls;
mod completion;
mod filter;
mod interruptions;
mod jail;
mod listener;
mod observer;
mod ruleset;
mod self_test;
mod signals;
mod target;
mod tracee;

pub use self::jail::{Jail, refusal_sign};
pub use self::observer::report_writes;
pub use self::self_test::self_test;
