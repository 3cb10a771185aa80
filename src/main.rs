fn main() {
    // Exiting here, and not by returning, leaves no read of stdin to be waited for.
    std::process::exit(understudy::cli::main().into())
}
