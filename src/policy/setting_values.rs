//! Picking out the credentials among many ordinary settings, in any of the usual formats.
//!
//! What is found here is masked wherever it appears. So a value that could also be a name or a word is left out, or is
//! masked only together with the name of its setting.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::credentials::{MIN_TEXT_BYTES, is_placeholder, looks_random};
use super::key_shapes;

/// A file with more credentials under one name than this is a data set, whose "tokens" are ids or words.
const MAX_SETTINGS_OF_NAME: usize = 20;
/// A text with none of these has no credential, and need not be searched.
const SIGNS_OF_CREDENTIAL: [&str; 7] = ["pass", "pwd", "secret", "token", "key", "authorization", "@"];

/// The ways to write a setting. Each has the group `value`, and all but the last have `name`.
static FORMS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    [
        // `name: value`, `"name" => "value"` and `define('name', 'value')`
        r#"(?<name>[\w.:-]*(?i:pass|passwd|password|passphrase|pwd|token|secret|key|authorization|base))(?:["']?[ \t]*(?:=>|[:=])|["'],)[ \t]*(?<value>"[ !#-~]*"|'[ -&(-~]*'|[!#-&(-+\--z]+)"#,
        // `<name>value</name>`
        r"<(?<name>[A-Za-z][\w.-]*)>(?<value>[!-;=-~]+)</",
        // `<add key="name" value="value" />`
        r#"(?:key|name)="(?<name>[\w.:-]+)" +value=(?<value>"[ !#-~]*")"#,
        // A variable in a Kubernetes manifest.
        r#"name: +(?<name>\w+)\s+value: +(?<value>[!-~]+)"#,
        // `;password=value` in a connection string
        r#"[;?&"](?<name>(?i:password|pwd|accountkey))=(?<value>[!#-%(-:<-~]+)"#,
        // `://user:value@host`
        r"://[\w.%+-]*(?<login>:(?<value>[!-.0-?A-~]+)@)(?<host>[\w.-]*)",
    ]
    .map(|form| Regex::new(&format!("(?-u){form}")).expect("the patterns are fixed"))
});
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new("[A-Z]*[a-z]+|[A-Z]+").expect("it is valid"));

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Settings,
    /// In code, a value without quotes is an expression.
    Code,
}

#[derive(Clone, Copy, PartialEq)]
enum CredentialName {
    /// A person may have chosen its value.
    Password,
    /// A machine makes keys and tokens, so a value that does not look random is something else.
    Key,
}

/// The keys that a vendor has issued, and the lines of private keys.
pub fn vendor_keys(text: &str) -> Vec<String> {
    const MIN_DIFFERENT_CHARACTERS: usize = 10;
    // In JSON, a private key's line breaks are escaped.
    let text = text.replace("\\n", "\n");
    let lines = key_shapes::find_vendors(&text).flat_map(|key| text[key].lines()).map(str::trim);
    let is_varied = |key: &str| key.bytes().collect::<HashSet<_>>().len() >= MIN_DIFFERENT_CHARACTERS;
    // Words may follow `sk-` too, as in `sk-your-key-goes-here`.
    let is_real =
        |key: &&str| is_varied(key) && !key.contains("EXAMPLE") && (!key.contains('-') || looks_random(key));
    lines.filter(is_real).map(str::to_owned).collect()
}

/// The texts to mask for the settings that are named like a credential.
pub fn named_credentials(text: &str, language: Language) -> Vec<String> {
    let lower_case = text.to_ascii_lowercase();
    if !SIGNS_OF_CREDENTIAL.iter().any(|sign| lower_case.contains(sign)) {
        return Vec::new();
    }
    let mut credentials = Vec::new();
    let mut counts = HashMap::<&str, usize>::new();
    for setting in FORMS.iter().flat_map(|form| form.captures_iter(text)) {
        let name = setting.name("name").map_or("password", |name| name.as_str());
        let Some(kind) = CredentialName::of(name) else { continue };
        let count = counts.entry(name).or_default();
        *count += 1;
        if *count > MAX_SETTINGS_OF_NAME {
            return Vec::new();
        }
        credentials.extend(text_to_mask(&setting, kind, language).map(str::to_owned));
    }
    credentials
}

/// The value alone if it looks random, and a chosen password with its name. `setting` is a match of one of the [`FORMS`].
fn text_to_mask<'a>(setting: &Captures<'a>, kind: CredentialName, language: Language) -> Option<&'a str> {
    let group = |name: &str| setting.name(name).map(|group| group.as_str());
    let written = group("value")?;
    let is_expression =
        language == Language::Code && group("name").is_some() && !written.starts_with(['"', '\'']);
    let value = written.trim_matches(['"', '\'']).trim_start_matches("Bearer ");
    if is_expression || !could_be_credential(value) {
        return None;
    }
    if looks_machine_made(value) {
        return Some(value);
    }
    // A service with a name such as `db` or `localhost` is a developer's own.
    let is_local = group("host").is_some_and(|host| !host.contains('.') || host == "127.0.0.1");
    let is_chosen_password = kind == CredentialName::Password && !is_stock_password(value) && !is_local;
    is_chosen_password.then(|| group("login").unwrap_or(setting.get_match().as_str()))
}

impl CredentialName {
    fn of(name: &str) -> Option<Self> {
        const KINDS_OF_KEY: &[&str] = &[
            "api",
            "access",
            "private",
            "master",
            "signing",
            "encryption",
            "secret",
            "account",
            "jwt",
            "app",
        ];
        const NOT_SECRET: &[&str] = &["page", "next", "existing", "csrf", "public", "publishable"];
        let words: Vec<_> = WORD.find_iter(name).map(|word| word.as_str().to_lowercase()).collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        match words[..] {
            _ if words.iter().any(|word| NOT_SECRET.contains(word)) => None,
            [.., "password" | "passwd" | "pwd" | "pass" | "passphrase"] => Some(Self::Password),
            [.., "token" | "secret" | "apikey" | "accountkey" | "authorization"]
            | [.., "secret", "key", "base"] => Some(Self::Key),
            [.., kind, "key"] if KINDS_OF_KEY.contains(&kind) => Some(Self::Key),
            _ => None,
        }
    }
}

/// False for a phrase, a path, a time, and a reference such as `${DB_PASSWORD}`.
fn could_be_credential(value: &str) -> bool {
    let is_reference =
        value.starts_with(['<', '[', '{', '%']) || value.contains("${") || value.starts_with("$(");
    let is_path =
        ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start)) && !looks_random(value);
    let is_time = humantime::parse_rfc3339_weak(value).is_ok();
    value.len() >= MIN_TEXT_BYTES
        && !is_time
        && !value.contains(' ')
        && !value.contains("://")
        && !is_reference
        && !is_path
}

fn looks_machine_made(value: &str) -> bool {
    let digits = value.bytes().filter(u8::is_ascii_digit).count();
    let has_letters = value.contains(char::is_alphabetic);
    // A name may have a year in it, and an address on a blockchain is public.
    let is_long_mix = (value.len() >= 16 && digits >= 5) || (value.len() >= 40 && digits > 0);
    has_letters
        && !value.starts_with("0x")
        && (is_long_mix || (looks_random(value) && (digits > 0 || value.len() >= 30)))
}

/// True for a password such as `password123`. A single word may also be a label, or the name of a variable.
fn is_stock_password(value: &str) -> bool {
    let is_word = value.chars().all(|character| character.is_alphabetic() || "_$.".contains(character));
    is_word || is_placeholder(value.trim_end_matches(|character: char| !character.is_alphabetic()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "a8F3k2L9q0Zx7Wm4";

    #[test]
    fn a_credential_is_found_in_each_usual_format() {
        for form in [
            "secret_key_base: @",
            "stripe.api.key=@",
            &format!("{}token: @", "key: other\n".repeat(40)),
            r#"{"db": {"user": "me", "Password":"@"}}"#,
            r#""Default": "Server=db;Password=@;Encrypt=true""#,
            r#"<add key="Smtp:Password" value="@" />"#,
            "<password>@</password>",
            "- name: DB_PASSWORD\n  value: @",
            "url: jdbc:postgresql://db/shop?user=me&password=@",
            r#""Authorization": "Bearer @""#,
            "define('DB_PASSWORD', '@');",
            "'secretKey' => '@', // production",
        ] {
            assert!(
                named_credentials(&form.replace('@', KEY), Language::Settings).contains(&KEY.to_owned()),
                "{form}"
            );
        }
    }

    #[test]
    fn a_chosen_password_is_masked_only_with_its_name() {
        assert_eq!(
            named_credentials("db:\n  password: shop2024\n", Language::Settings),
            ["password: shop2024"]
        );
    }

    #[test]
    fn names_labels_data_and_expressions_are_no_credentials() {
        for text in [
            "POSTGRES_PASSWORD: password123",
            r#""password": "パスワードは8文字以上", "token": "OAuth2-Token""#,
            r#""token": "covid-19", "eos_token": "<extra_id_0>""#,
            "existingSecret: postgres-credentials-v2\nsecret: wildcard-tls-2024",
            "password: ${DB_PASSWORD_2}",
            "url: postgres://shop:shop2024@db/shop",
            &format!("nextPageToken: {KEY}\ncache_key: {KEY}"),
            &format!("token: {KEY}\n").repeat(21),
        ] {
            assert_eq!(named_credentials(text, Language::Settings), [""; 0], "{text}");
        }
        assert_eq!(named_credentials("password = this.getPassword2()", Language::Code), [""; 0]);
    }
}
