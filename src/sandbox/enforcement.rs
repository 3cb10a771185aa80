//! What the code for each kernel is told, and what its self-test reports. `Protection` is built on these.

/// How much of the limits the kernel is asked to hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KernelEnforcement {
    Whole,
    /// Landlock without the listener.
    FilesOnly,
}

/// Why a kernel cannot hold all of the limits. Each text reads after "because".
pub enum SelfTestFailure {
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    NoListener(String),
    NoSandbox(String),
}
