//! The cmdlets that we know, with their aliases and parameters.

use self::ParameterRole::{
    Content, Destination, Filter, Force, ItemType, LiteralPath, Name, Other, Path, Recurse, Switch,
};

pub struct Cmdlet {
    pub name: &'static str,
    aliases: &'static [&'static str],
    pub kind: CmdletKind,
}

pub enum CmdletKind {
    /// Works only on what it is given. It may run the script blocks among its arguments.
    Computes,
    /// The same, but it calls a method whose name it is given.
    ForEach,
    /// Works on a path as text, unless it is given `-Resolve`.
    PathText,
    GetCommand,
    /// Goes back to a folder that was visited.
    PopLocation,
    Files(FileCmdlet),
    /// Runs code that we cannot see.
    RunsCode,
    StartProcess,
    /// Known only so that a rule for it covers its aliases.
    Other,
}

pub struct FileCmdlet {
    pub twin: Twin,
    /// What the arguments with no name are, in order.
    pub positions: &'static [ParameterRole],
    pub parameters: &'static [ParameterList],
}

/// What a cmdlet does to the files that it names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Twin {
    Read,
    /// Reads the files that it names, or else its input.
    Search,
    List,
    Enter,
    Create,
    /// Writes its input or an argument.
    Write,
    Remove,
    Copy,
    Move,
    Rename,
}

/// What a parameter means to the rules.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ParameterRole {
    /// Files, which may be given by wildcards.
    Path,
    LiteralPath,
    Destination,
    /// A new name, in the folder that the path gives.
    Name,
    /// Wildcards for the names below the path.
    Filter,
    ItemType,
    /// What is written or searched for.
    Content,
    /// Any other value.
    Other,
    Recurse,
    Force,
    /// Any other parameter that takes no value.
    Switch,
}

/// An alias of a parameter has an entry of its own.
pub type ParameterList = &'static [(&'static str, ParameterRole)];

/// Every cmdlet has these. Those that set a variable are left out, and so are not understood.
pub const COMMON: ParameterList = &[
    ("ErrorAction", Other),
    ("ea", Other),
    ("WarningAction", Other),
    ("wa", Other),
    ("InformationAction", Other),
    ("ProgressAction", Other),
    ("Verbose", Switch),
    ("vb", Switch),
];
const PATHS: ParameterList =
    &[("Path", Path), ("LiteralPath", LiteralPath), ("PSPath", LiteralPath), ("lp", LiteralPath)];
const FILTERS: ParameterList = &[("Filter", Filter), ("Include", Filter), ("Exclude", Other)];
const CHANGING: ParameterList =
    &[("Force", Force), ("WhatIf", Switch), ("Confirm", Switch), ("PassThru", Switch)];
const WRITING: ParameterList = &[("Encoding", Other), ("NoNewline", Switch), ("AsByteStream", Switch)];
const SAVING: ParameterList = &[
    ("FilePath", Path),
    ("InputObject", Content),
    ("Append", Switch),
    ("NoClobber", Switch),
    ("Width", Other),
];
const READING: ParameterList = &[
    ("TotalCount", Other),
    ("First", Other),
    ("Head", Other),
    ("Tail", Other),
    ("Last", Other),
    ("ReadCount", Other),
    ("Delimiter", Other),
    ("Encoding", Other),
    ("Raw", Switch),
    ("Wait", Switch),
    ("AsByteStream", Switch),
    ("Force", Switch),
];
const LISTING: ParameterList = &[
    ("Recurse", Switch),
    ("r", Switch),
    ("s", Switch),
    ("Depth", Other),
    ("Attributes", Other),
    ("Force", Switch),
    ("Name", Switch),
    ("Directory", Switch),
    ("ad", Switch),
    ("File", Switch),
    ("af", Switch),
    ("Hidden", Switch),
    ("ReadOnly", Switch),
    ("System", Switch),
];
const SEARCHING: ParameterList = &[
    ("Pattern", Content),
    ("InputObject", Other),
    ("Include", Other),
    ("Exclude", Other),
    ("Context", Other),
    ("Encoding", Other),
    ("SimpleMatch", Switch),
    ("CaseSensitive", Switch),
    ("Quiet", Switch),
    ("List", Switch),
    ("NotMatch", Switch),
    ("AllMatches", Switch),
    ("Raw", Switch),
    ("NoEmphasis", Switch),
];
const TESTING: ParameterList = &[("PathType", Other), ("Type", Other), ("IsValid", Switch)];
const CREATING: ParameterList =
    &[("Path", Path), ("Name", Name), ("ItemType", ItemType), ("Type", ItemType), ("Value", Content)];
const MOVING: ParameterList = &[("Destination", Destination), ("Recurse", Recurse), ("Container", Switch)];

const fn cmdlet(name: &'static str, aliases: &'static [&'static str], kind: CmdletKind) -> Cmdlet {
    Cmdlet { name, aliases, kind }
}

const fn files(
    twin: Twin,
    positions: &'static [ParameterRole],
    parameters: &'static [ParameterList],
) -> CmdletKind {
    CmdletKind::Files(FileCmdlet { twin, positions, parameters })
}

const SET_CONTENT: CmdletKind =
    files(Twin::Write, &[Path, Content], &[PATHS, FILTERS, CHANGING, WRITING, &[("Value", Content)]]);

static CMDLETS: &[Cmdlet] = &[
    cmdlet("Get-Content", &["gc", "cat", "type"], files(Twin::Read, &[Path], &[PATHS, FILTERS, READING])),
    cmdlet("Get-FileHash", &[], files(Twin::Read, &[Path, Other], &[PATHS, &[("Algorithm", Other)]])),
    cmdlet("Select-String", &["sls"], files(Twin::Search, &[Content, Path], &[PATHS, SEARCHING])),
    cmdlet(
        "Get-ChildItem",
        &["gci", "ls", "dir"],
        files(Twin::List, &[Path, Filter], &[PATHS, FILTERS, LISTING]),
    ),
    cmdlet("Get-Item", &["gi"], files(Twin::List, &[Path], &[PATHS, FILTERS, &[("Force", Switch)]])),
    cmdlet("Test-Path", &[], files(Twin::List, &[Path], &[PATHS, FILTERS, TESTING])),
    cmdlet("Resolve-Path", &["rvpa"], files(Twin::List, &[Path], &[PATHS, &[("Relative", Switch)]])),
    cmdlet(
        "Set-Location",
        &["cd", "sl", "chdir"],
        files(Twin::Enter, &[Path], &[PATHS, &[("PassThru", Switch)]]),
    ),
    cmdlet("Push-Location", &["pushd"], files(Twin::Enter, &[Path], &[PATHS, &[("PassThru", Switch)]])),
    cmdlet("Pop-Location", &["popd"], CmdletKind::PopLocation),
    cmdlet("New-Item", &["ni", "mkdir", "md"], files(Twin::Create, &[Path], &[CREATING, CHANGING])),
    cmdlet("Set-Content", &[], SET_CONTENT),
    cmdlet("Add-Content", &["ac"], SET_CONTENT),
    cmdlet("Clear-Content", &["clc"], files(Twin::Write, &[Path], &[PATHS, FILTERS, CHANGING])),
    cmdlet("Out-File", &[], files(Twin::Write, &[Path, Other], &[PATHS, CHANGING, WRITING, SAVING])),
    cmdlet("Tee-Object", &["tee"], files(Twin::Write, &[Path], &[PATHS, WRITING, SAVING])),
    cmdlet(
        "Remove-Item",
        &["ri", "rm", "rmdir", "rd", "del", "erase"],
        files(Twin::Remove, &[Path], &[PATHS, FILTERS, CHANGING, &[("Recurse", Recurse)]]),
    ),
    cmdlet(
        "Copy-Item",
        &["cpi", "cp", "copy"],
        files(Twin::Copy, &[Path, Destination], &[PATHS, FILTERS, CHANGING, MOVING]),
    ),
    cmdlet(
        "Move-Item",
        &["mi", "mv", "move"],
        files(Twin::Move, &[Path, Destination], &[PATHS, FILTERS, CHANGING, MOVING]),
    ),
    cmdlet(
        "Rename-Item",
        &["rni", "ren"],
        files(Twin::Rename, &[Path, Name], &[PATHS, CHANGING, &[("NewName", Name)]]),
    ),
    cmdlet("ForEach-Object", &["%", "foreach"], CmdletKind::ForEach),
    cmdlet("Where-Object", &["?", "where"], CmdletKind::Computes),
    cmdlet("Select-Object", &["select"], CmdletKind::Computes),
    cmdlet("Sort-Object", &["sort"], CmdletKind::Computes),
    cmdlet("Group-Object", &["group"], CmdletKind::Computes),
    cmdlet("Measure-Object", &["measure"], CmdletKind::Computes),
    cmdlet("Compare-Object", &["compare", "diff"], CmdletKind::Computes),
    cmdlet("Get-Unique", &["gu"], CmdletKind::Computes),
    cmdlet("Get-Member", &["gm"], CmdletKind::Computes),
    cmdlet("Format-Table", &["ft"], CmdletKind::Computes),
    cmdlet("Format-List", &["fl"], CmdletKind::Computes),
    cmdlet("Format-Wide", &["fw"], CmdletKind::Computes),
    cmdlet("ConvertFrom-Json", &[], CmdletKind::Computes),
    cmdlet("ConvertTo-Json", &[], CmdletKind::Computes),
    cmdlet("ConvertFrom-Csv", &[], CmdletKind::Computes),
    cmdlet("ConvertTo-Csv", &[], CmdletKind::Computes),
    cmdlet("Out-String", &[], CmdletKind::Computes),
    cmdlet("Out-Host", &["oh"], CmdletKind::Computes),
    cmdlet("Out-Null", &[], CmdletKind::Computes),
    cmdlet("Write-Output", &["echo", "write"], CmdletKind::Computes),
    cmdlet("Write-Host", &[], CmdletKind::Computes),
    cmdlet("Write-Warning", &[], CmdletKind::Computes),
    cmdlet("Write-Error", &[], CmdletKind::Computes),
    cmdlet("Get-Location", &["pwd", "gl"], CmdletKind::Computes),
    cmdlet("Get-Command", &["gcm"], CmdletKind::GetCommand),
    cmdlet("Get-Date", &[], CmdletKind::Computes),
    cmdlet("Join-Path", &[], CmdletKind::PathText),
    cmdlet("Split-Path", &[], CmdletKind::PathText),
    cmdlet("Start-Sleep", &["sleep"], CmdletKind::Computes),
    cmdlet("Set-StrictMode", &[], CmdletKind::Computes),
    cmdlet("Invoke-Expression", &["iex"], CmdletKind::RunsCode),
    cmdlet("Invoke-Command", &["icm"], CmdletKind::RunsCode),
    cmdlet("Start-Job", &["sajb"], CmdletKind::RunsCode),
    cmdlet("Set-Alias", &["sal"], CmdletKind::RunsCode),
    cmdlet("New-Alias", &["nal"], CmdletKind::RunsCode),
    cmdlet("Add-Type", &[], CmdletKind::RunsCode),
    cmdlet("Start-Process", &["saps", "start"], CmdletKind::StartProcess),
    cmdlet("Invoke-WebRequest", &["iwr"], CmdletKind::Other),
    cmdlet("Invoke-RestMethod", &["irm"], CmdletKind::Other),
    cmdlet("Invoke-Item", &["ii"], CmdletKind::Other),
    cmdlet("Import-Module", &["ipmo"], CmdletKind::Other),
    cmdlet("Set-Item", &["si"], CmdletKind::Other),
    cmdlet("Set-Variable", &["sv", "set"], CmdletKind::Other),
    cmdlet("Stop-Process", &["spps"], CmdletKind::Other),
];

/// On Windows these are aliases, and elsewhere they are the system's programs.
pub const ALSO_PROGRAMS: &[&str] = &["cat", "cp", "diff", "ls", "mkdir", "mv", "rm", "rmdir", "sort", "tee"];

/// `name` is in lower case, and may start with one of PowerShell's own modules.
pub fn find(name: &str) -> Option<&'static Cmdlet> {
    let in_module = name.split_once('\\').filter(|(module, _)| module.starts_with("microsoft.powershell."));
    let name = in_module.map_or(name, |(_, name)| name);
    CMDLETS.iter().find(|cmdlet| cmdlet.name.eq_ignore_ascii_case(name) || cmdlet.aliases.contains(&name))
}

/// Whether this parameter makes a cmdlet set a variable.
pub fn sets_variable(parameter: &str) -> bool {
    const ALIASES: [&str; 5] = ["ov", "ev", "wv", "iv", "pv"];
    /// Each is as much of a name as tells it from the harmless ones.
    const STARTS: [&str; 5] = ["outv", "errorv", "warningv", "informationv", "pi"];
    let name = parameter.to_lowercase();
    ALIASES.contains(&name.as_str()) || STARTS.iter().any(|start| name.starts_with(start))
}
