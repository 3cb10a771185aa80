//! Picking out the credentials among many ordinary settings, in any of the usual formats.
//!
//! What is found here is masked wherever it appears. So a value that could also be a name or a word is masked only
//! where it follows the name of its setting.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use regex::{Captures, Match, Regex};

use super::credentials::{is_placeholder, looks_random};
use super::key_shapes;
use super::mask::Credential;
use super::setting_names::SettingKind;

/// A text with none of these has no credential, and need not be searched.
const SIGNS_OF_CREDENTIAL: [&str; 7] = ["pass", "pwd", "secret", "token", "key", "authorization", "@"];
const MIN_PASSWORD_BYTES: usize = 6;
const MIN_KEY_BYTES: usize = 12;

/// A name that may be a credential's. [`SettingKind::of`] has the last word.
const NAME: &str = r"(?<name>[\w.:-]*(?i:pass|pwd|token|secret|key|authorization)[\w.-]*)";
const QUOTES: [char; 3] = ['"', '\'', '`'];
const ASSIGNS: &str = r"(?:=>|<-|\|\|=|[:?]=|[:=])";
const IN_QUOTES: &str = r#"(?u:"[^"\r\n]*"|'[^'\r\n]*')"#;
/// A value without quotes ends where a list or an object may go on.
const BARE: &str = r#"[[:graph:]--["'`,{|}]]+"#;

/// The ways to write a setting. Each has the group `value`, and all but the last have `name`.
static FORMS: LazyLock<[Regex; 12]> = LazyLock::new(|| {
    [
        // `name: value` and `config["name"] = "value"`
        format!(r#"{NAME}["']?\[?\]?[ \t]*{ASSIGNS}[ \t]*(?<value>@?{IN_QUOTES}|{BARE})"#),
        // `define('name', 'value')` and `["--name", "value"]`
        format!(r#"(?:\( *["']|["']--){NAME}["'],\s*(?<value>{IN_QUOTES})"#),
        // `#define name "value"`, `set -x name value` and `{:name "value"}`
        format!(r"(?:(?:#define|\bsetenv|\bset(?: -\w+)+)[ \t]+|[{{\s]:){NAME}[ \t]+(?<value>{IN_QUOTES}|{BARE})"),
        // A setting that has its line to itself, or that YAML continues on the next after `|` or `>`.
        format!(
            r#"(?m)^[ \t-]*{NAME}[ \t]*[:=][ \t]*(?:[|>]-?\r?\n[ \t]+)?(?<value>(?u:[^ \t\r\n"'#][^\r\n]*?))(?:[ \t]+#(?u:.)*)?[ \t\r]*$"#
        ),
        // A value alone on the line below its name. With a colon, it would be the name of another setting.
        format!(r"(?m)^[ \t-]*{NAME}:[ \t\r]*\n[ \t]+(?<value>[[:graph:]--[:#]]+)[ \t\r]*$"),
        // `name: type = "value"`, and a value that a formatter has moved to the next line.
        format!(
            r#"{NAME}["']?(?:: *[\w\[\]|&]+)? *[:=]\s*(?:\(\s*)?(?<value>{IN_QUOTES}|`[[:graph:]--`]+`)(?:(?u:[^:])|$)"#
        ),
        // `name = """value"""`
        format!(r#"{NAME} *= *(?:"""|'{{3}})\s*(?<value>[[:graph:]--["']]+)"#),
        // `<name>value</name>` and `<string name="name">value</string>`
        format!(
            r#"(?:<|name="){NAME}(?:"[\w ="]*)?>\s*(?:<!\[CDATA\[)?(?<value>(?u:[^<\r\n]+?))(?:\]\]>)?\s*</"#
        ),
        // A name and a value side by side: `key="name" value="value"` or `<key>name</key><string>value</string>`.
        format!(
            r#"(?:key|name)["']? *[:=>] *["']?{NAME}(?:["',]|</\w+>)*\s*["'<]?(?:value|string)["']? *[:=>] *(?<value>{IN_QUOTES}|[[:graph:]--[<]]+)"#
        ),
        // Redis
        r"(?m)^(?<name>requirepass) +(?<value>[[:graph:]]+)".to_owned(),
        // `;password=value` in a connection string
        r#"[;?&"](?<name>(?i:password|pwd|accountkey))=(?<value>[[:graph:]--["&';]]+)"#.to_owned(),
        // `://user:value@host`
        r"://[\w.%+-]*:(?<value>[[:graph:]--[/@]]+)@(?<host>[\w.-]*)".to_owned(),
    ]
    .map(|form| Regex::new(&format!("(?-u){form}")).expect("the patterns are fixed"))
});

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    /// Settings, a note or a shell script.
    Plain,
    /// In code, a value without quotes is an expression.
    Code,
}

/// The keys that a vendor has issued, and the lines of private keys.
pub fn vendor_keys(text: &str) -> Vec<Credential> {
    const MIN_DIFFERENT_CHARACTERS: usize = 10;
    // In JSON, a private key's line breaks are escaped.
    let text = text.replace("\\n", "\n");
    let lines = key_shapes::find_vendors(&text).flat_map(|key| text[key].lines()).map(str::trim);
    let is_varied = |key: &str| key.bytes().collect::<HashSet<_>>().len() >= MIN_DIFFERENT_CHARACTERS;
    // Words may follow `sk-` too, as in `sk-your-key-goes-here`.
    let is_real =
        |key: &&str| is_varied(key) && !key.contains("EXAMPLE") && (!key.contains('-') || looks_random(key));
    lines.filter(is_real).map(|key| key.to_owned().into()).collect()
}

/// The values of the settings that are named like a credential.
pub fn named_credentials(text: &str, language: Language) -> Vec<Credential> {
    let lower_case = text.to_ascii_lowercase();
    if !SIGNS_OF_CREDENTIAL.iter().any(|sign| lower_case.contains(sign)) {
        return Vec::new();
    }
    let mut by_name = BTreeMap::<(&str, SettingKind), Vec<Credential>>::new();
    for setting in FORMS.iter().flat_map(|form| form.captures_iter(text)) {
        let name = setting.name("name").map_or("password", |name| name.as_str());
        let Some(kind) = SettingKind::of(name) else { continue };
        if setting.name("value").is_some_and(|value| begins_sentence(value, text)) {
            continue;
        }
        by_name.entry((name, kind)).or_default().extend(credential_in(&setting, kind, language));
    }
    let mut credentials = Vec::new();
    for ((_, kind), mut of_name) in by_name {
        // Two forms may have matched one setting.
        of_name.sort();
        of_name.dedup();
        if of_name.len() <= kind.most_in_one_file() {
            credentials.extend(of_name);
        }
    }
    credentials
}

/// The credential in a file that holds nothing else, as `token.txt` may.
pub fn lone_credential(text: &str, kind: SettingKind) -> Option<Credential> {
    let mut words = text.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
    let value = words.next().filter(|value| words.next().is_none() && could_be_credential(value, true))?;
    // With no name before it, the value is masked everywhere. That must not happen to a word such as `wordpress`.
    let is_plain_words = value.chars().all(|it| it.is_lowercase() || "_-.".contains(it));
    let is_password = is_chosen_password(value, kind) && (!is_plain_words || is_unlike_other_text(value));
    (is_password || looks_machine_made(value)).then(|| value.to_owned().into())
}

/// The random values of settings that are called just `key`. Outside a file of settings, those are mostly ids.
pub fn bare_keys(text: &str) -> Vec<Credential> {
    static BARE_KEY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?m)(?:^|[\s"'{])(?:key|Key|KEY)["']? *[:=] *(?<value>\S+)"#)
            .expect("the pattern is fixed")
    });
    let keys: Vec<_> =
        BARE_KEY.captures_iter(text).flat_map(|setting| random_values(&setting["value"])).collect();
    if keys.len() <= SettingKind::Key.most_in_one_file() { keys } else { Vec::new() }
}

/// The values that look random, whatever their names. This is for a file that is meant for nothing but secrets.
pub fn random_values(text: &str) -> Vec<Credential> {
    let words = text.split(|it: char| it.is_whitespace() || QUOTES.contains(&it) || ",;:=<>{}".contains(it));
    // A host's name or a file's may have a random part.
    let is_random = |word: &&str| looks_machine_made(word) && looks_random(word) && !word.contains('.');
    words.filter(is_random).map(|word| word.to_owned().into()).collect()
}

/// Whether a value is only the first word of a label, as `Passwort` is in `password=Passwort eingeben`.
fn begins_sentence(value: Match, text: &str) -> bool {
    let rest_of_word = value.as_str().strip_prefix(char::is_uppercase);
    let next_word = text[value.end()..].strip_prefix(' ');
    rest_of_word.is_some_and(|rest| rest.chars().all(char::is_lowercase))
        && next_word.is_some_and(|next| next.starts_with(char::is_alphabetic))
}

/// `setting` is a match of one of the [`FORMS`].
fn credential_in(setting: &Captures, kind: SettingKind, language: Language) -> Option<Credential> {
    let written = setting.name("value")?;
    let host = setting.name("host").map(|host| host.as_str());
    // Objective-C writes a string as `@"value"`.
    let text =
        written.as_str().strip_prefix('@').filter(|rest| rest.starts_with('"')).unwrap_or(written.as_str());
    let is_quoted = text.starts_with(QUOTES);
    let is_expression = language == Language::Code && host.is_none() && !is_quoted;
    let value = text.trim_matches(QUOTES).trim_start_matches("Bearer ").trim_start_matches("Basic ");
    if is_expression || !could_be_credential(value, is_quoted) {
        return None;
    }
    if looks_machine_made(value) {
        return Some(value.to_owned().into());
    }
    // A service with a name such as `db` or `localhost` is a developer's own.
    let is_local = host.is_some_and(|host| !host.contains('.') || host == "127.0.0.1");
    if is_local || !is_chosen_password(value, kind) {
        return None;
    }
    if is_unlike_other_text(value) {
        return Some(value.to_owned().into());
    }
    let whole = setting.get_match();
    let value_start = written.start() - whole.start() + written.as_str().find(value)?;
    // Output is masked line by line.
    let lead = whole.as_str()[..value_start].rsplit('\n').next()?;
    Some(Credential::after(lead, value))
}

/// False for a path, an address, a date, a version, and a reference such as `${DB_PASSWORD}`.
fn could_be_credential(value: &str, is_quoted: bool) -> bool {
    let is_variable = value.strip_prefix('$').is_some_and(|name| name.chars().all(is_in_identifier));
    // In YAML, these begin an alias and a tag.
    let is_yaml_syntax = !is_quoted && value.starts_with(['*', '!']);
    let starts_like_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start));
    let is_path = (starts_like_path && !looks_random(value)) || value.get(1..3) == Some(":\\");
    let is_date_or_version =
        value.contains(['-', ':', '.']) && value.chars().all(|it| "0123456789-:.+TZ ^~<>=,*".contains(it));
    let is_something_else =
        is_variable || is_yaml_syntax || is_reference(value, is_quoted) || is_path || is_date_or_version;
    value.len() >= MIN_PASSWORD_BYTES && !value.contains("://") && !is_something_else
}

/// Whether the value is filled in later, as `{{ password }}` and `%PASSWORD%` are.
fn is_reference(value: &str, is_quoted: bool) -> bool {
    const BRACKETS: [(char, char); 4] = [('<', '>'), ('[', ']'), ('{', '}'), ('%', '%')];
    const IN_TEMPLATES: [&str; 6] = ["${", "$(", "{{", "{%", "<%", "%("];
    // A value without quotes may have been cut short before its closing bracket.
    let is_in_brackets = |&(open, close): &(char, char)| {
        value.strip_prefix(open).is_some_and(|rest| rest.ends_with(close) || (!is_quoted && open != close))
    };
    BRACKETS.iter().any(is_in_brackets) || IN_TEMPLATES.iter().any(|mark| value.contains(mark))
}

fn is_in_identifier(character: char) -> bool {
    character.is_ascii_alphabetic() || character == '_'
}

pub fn looks_machine_made(value: &str) -> bool {
    let digits = value.bytes().filter(u8::is_ascii_digit).count();
    let is_one_token = value.len() >= MIN_KEY_BYTES && value.bytes().all(|byte| byte.is_ascii_graphic());
    let has_letters = value.contains(char::is_alphabetic);
    // An address on a blockchain is public.
    let is_address = value.starts_with("0x");
    // A name may have a year in it.
    let is_long_mix = (value.len() >= 16 && digits >= 5) || (value.len() >= 40 && digits > 0);
    let is_random = looks_random(value) && (digits > 0 || value.len() >= 30);
    is_one_token && has_letters && !is_address && (is_long_mix || is_random)
}

/// False for a stock password such as `password123`, and for a label or a hint such as `your-password-here`.
fn is_chosen_password(value: &str, kind: SettingKind) -> bool {
    const HINTS: &[&str] = &["your", "change", "changeit", "replace", "example", "placeholder", "todo"];
    const LABELS: &[&str] = &["password", "passwords", "secret", "required", "optional", "string", "hidden"];
    let lower_case = value.to_lowercase();
    let words: Vec<_> = lower_case.split(|character: char| !character.is_alphabetic()).collect();
    let has_any = |wanted: &[&str]| words.iter().any(|word| wanted.contains(word));
    let has_digit = value.contains(|character: char| character.is_ascii_digit());
    let is_stock = is_placeholder(value.trim_end_matches(|character: char| !character.is_alphabetic()));
    let is_filler = value.chars().all(|character| "xX*.".contains(character));
    let is_label = !has_digit && (has_any(LABELS) || lower_case.ends_with("password"));
    // A passphrase is several plain words. Any other text with spaces is a sentence or a command.
    let is_passphrase = words.len() >= 3 && value.chars().all(|it| it.is_lowercase() || it == ' ');
    let spaces = value.matches(' ').count();
    let is_sentence = !is_passphrase && (spaces > 1 || (spaces == 1 && !has_digit));
    let is_made_up = is_stock || is_filler || has_any(HINTS) || is_label || is_sentence;
    match kind {
        SettingKind::Password => !is_made_up,
        SettingKind::PasswordOrOther => !is_made_up && has_digit,
        SettingKind::Key => false,
    }
}

/// Whether a password can be masked wherever it appears. One such as `shop2024` may be a name in the sources too.
fn is_unlike_other_text(password: &str) -> bool {
    let length = password.chars().count();
    let is_one_word = password.chars().all(char::is_alphabetic);
    // Such as `shop_development`.
    let is_words = password.chars().all(|it| it.is_alphabetic() || " _-.:/\\#".contains(it));
    if is_one_word { length >= 16 } else { length >= 10 && !is_words }
}

#[cfg(test)]
mod tests {
    use super::super::mask::{HIDDEN, Masker};
    use super::*;

    const KEY: &str = "a8F3k2L9q0Zx7Wm4";

    fn found(text: &str) -> Vec<Credential> {
        named_credentials(text, Language::Plain)
    }

    #[test]
    fn a_credential_is_found_in_each_usual_format() {
        for form in [
            "secret_key_base: @",
            "stripe.api.key=@",
            "openai_key: @ # the team's",
            "export PGPASSWORD=@",
            "password_prod: @",
            "NEXT_AUTH_SECRET=@",
            "fb_page_access_token: @",
            "csrf_secret: @",
            "public_db_password: @",
            "password: |\n  @\n",
            r#"API_KEY: str = "@""#,
            &format!("{}token: @", "key: other\n".repeat(40)),
            r#"{"db": {"user": "me", "Password":"@"}}"#,
            r#""Default": "Server=db;Password=@;Encrypt=true""#,
            r#"<add key="Smtp:Password" value="@" />"#,
            "<password>@</password>",
            "<password>\n  @\n</password>",
            "<password><![CDATA[@]]></password>",
            "<add key=\"ApiKey\"\r\n     value=\"@\" />",
            "<name>db.password</name>\n<value>@</value>",
            "<key>API_KEY</key>\n\t<string>@</string>",
            "{\"key\": \"api_token\",\n \"value\": \"@\", \"enabled\": true}",
            "password:\n  @\n",
            "password = \"\"\"\n@\"\"\"",
            "requirepass @",
            r#""args": ["--api-key", "@"]"#,
            "Authorization: Basic @",
            "set -gx API_KEY @",
            "API_TOKEN ?= @",
            r#"<string name="api_key" translatable="false">@</string>"#,
            "- name: DB_PASSWORD\n  value: @",
            "url: jdbc:postgresql://db/shop?user=me&password=@",
            r#""Authorization": "Bearer @""#,
            "define('DB_PASSWORD', '@');",
            "'secretKey' => '@', // production",
        ] {
            assert!(found(&form.replace('@', KEY)).contains(&KEY.to_owned().into()), "{form}");
        }
    }

    #[test]
    fn a_credential_is_found_however_code_assigns_it() {
        for form in [
            r#"#define WIFI_PASSWORD "~""#,
            r#"const char api_key[] = "~";"#,
            r#"api_key <- "~""#,
            r#"apiKey := "~""#,
            r#"pub const API_KEY: &str = "~";"#,
            r#"NSString *const kApiKey = @"~";"#,
            r#"{:password "~"}"#,
            "$config['db_password'] = '~';",
            "ENV['API_KEY'] ||= '~'",
            "export const API_KEY =\n  '~';",
            "{ apiKey:\n  '~' }",
            "API_KEY = (\n    '~'\n)",
            "const apiKey = `~`;",
        ] {
            let found = named_credentials(&form.replace('~', KEY), Language::Code);
            assert_eq!(found, [KEY.to_owned().into()], "{form}");
        }
    }

    #[test]
    fn a_password_may_have_any_characters() {
        for password in
            ["PurpleMonkeyDishwasher", "correct horse battery", "Größe-über-9", "aB3$x,9Lq{", "%aB3x-9Lq7"]
        {
            for line in [format!("password: {password}\r\n"), format!(r#"{{"dbpassword": "{password}"}}"#)] {
                assert!(found(&line).iter().any(|credential| credential.value() == password), "{line}");
            }
        }
    }

    #[test]
    fn a_short_password_is_masked_only_after_its_name() {
        for file in ["db:\n  password: shop2024\n", r#"{"password":"shop2024"}"#] {
            let mut masker = Masker::default();
            masker.learn(found(file));
            for shown in [file, r#""password": "shop2024""#, "{'password': 'shop2024'}", "password=shop2024"]
            {
                assert_eq!(masker.mask_known(shown), shown.replace("shop2024", HIDDEN), "{file}");
            }
            assert_eq!(masker.mask_known("database: shop2024"), "database: shop2024");
        }
        assert_eq!(found("password: shop_development"), [Credential::after("password", "shop_development")]);
    }

    #[test]
    fn a_list_of_users_keeps_its_passwords_and_a_data_set_hides_no_other_credential() {
        let users: String = (0..30).map(|number| format!("- password: Summer{number}!\n")).collect();
        assert_eq!(found(&users).len(), 30);
        let ids: String = (0..30).map(|number| format!("token: {KEY}{number}\n")).collect();
        assert_eq!(found(&format!("{ids}api_key: {KEY}")), [KEY.to_owned().into()]);
    }

    #[test]
    fn names_labels_data_and_expressions_are_no_credentials() {
        for text in [
            "POSTGRES_PASSWORD: password123",
            "password: your-password-here\npassword: change-me\npassword: my-password\npassword: xxxxxxxx",
            r#""password": "Enter a password", "token": "OAuth2-Token""#,
            r#""token": "covid-19", "eos_token": "<extra_id_0>""#,
            r#""first_pass": "2024-01-03", "second_pass": "complete", "pwd": "C:\\Users\\me2""#,
            "existingSecret: postgres-credentials-v2\nsecret: wildcard-tls-2024",
            "password: ${DB_PASSWORD_2}\npassword: $PW_OF_DB\npassword: *shared\npassword: !vault db",
            "password: \"%env(DB_PASS2)%\"\npassword: '{{ vault_db2 }}'\npassword: \"<db pass 2>\"",
            "forgot.password=Vergessen?\nlogin.password=Passwort eingeben\npasswd: files systemd",
            r#""strong-password": "^1.7.1", "admin-password": "node scripts/reset.js""#,
            "MYSQL_ROOT_PASSWORD=rootpassword\nresult_key: Ipv6Pools",
            "password:\n  minLength: 12\npassword:\n  validation:\n",
            "url: postgres://shop:shop2024@db/shop",
            "set password before starting\nset the password yourself",
            r#"password: "Must be at least 8 characters", :password="newPassword""#,
            "fields: ['password', 'username']\npassword:\n  'minLength': 12",
            "password_file: certs/db2.txt\npassword_min_length: 123456",
            &format!("nextPageToken: {KEY}\ncache_key: {KEY}"),
        ] {
            assert_eq!(found(text), [], "{text}");
        }
        assert_eq!(named_credentials("password = this.getPassword2()", Language::Code), []);
    }
}
