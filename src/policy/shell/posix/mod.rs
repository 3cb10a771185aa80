//! The syntax of sh, bash and zsh.

mod here_document;
mod parser;
mod word_text;

pub use parser::read;
