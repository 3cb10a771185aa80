//! Scripts that reach the rules as `pwsh -Command SCRIPT`. Each is judged for both editions of PowerShell.

use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use understudy::domain::Permission::{ReadOnly, SafeEdit, Yolo};
use understudy::domain::text::quoted;
use understudy::domain::{Action, ToolLimits};
use understudy::policy::{GitFolder, Rules, Verdict, only_reads};

use crate::properties::seeded;
use crate::{Is, Site, check, is, rows, run};

const WINDOWS_POWERSHELL: &str = r"'C:\Windows\System32\WindowsPowerShell\v1.0\powershell.exe' -NoProfile";

const READING: &str = r#"
    Get-Content README.md
    get-content -Raw -Encoding utf8 .\src\main.rs
    gc src\main.rs -TotalCount 40; type f -Tail 5
    Get-Content -LiteralPath 'src\main.rs' | Select-Object -Skip 10 -First 20
    Get-Content -Path:src\main.rs, src\lib.rs -ErrorAction SilentlyContinue
    Get-Content "$PWD\src\main.rs"
    Get-Content src\*.rs | Measure-Object -Line
    (Get-Content src\main.rs)[10..20] -join "`n"
    (Get-Content f | Measure-Object -Line).Lines
    $path = 'src\main.rs'; Get-Content $path; $path = 'f'; Get-Content "$path"
    $lines = Get-Content f; $lines[0..([Math]::Min(9, $lines.Count - 1))]
    $i = 0; Get-Content f | ForEach-Object { $i++; '{0,4}: {1}' -f $i, $_.TrimEnd() }
    $c = gc f; for ($i = 5; $i -lt 9; $i++) { "$($i + 1): $($c[$i])" }
    foreach ($line in Get-Content f) { if ($line -match '^\s*fn ') { Write-Output $line } }
    (Get-Content f -Raw | ConvertFrom-Json).scripts | Format-List
    Get-ChildItem
    Get-ChildItem -Force | Format-Table Mode, Length, Name -AutoSize
    gci -r -Filter *.rs | select -ExpandProperty FullName
    Get-ChildItem -Path .\* -Include *.rs, *.md -Recurse -File -Depth 3
    dir src -Name; ls; ls -la sub; ls -Recurse src | sort Length -Descending
    Get-ChildItem -Recurse | Where-Object { $_.FullName -notmatch '\\node_modules\\' -and -not $_.PSIsContainer }
    gci | ? Length -gt 1KB | % FullName
    gci -r | %{ $_.FullName.Replace('\', '/') }
    gci | Select-Object Name, @{ Name = 'KB'; Expression = { [math]::Round($_.Length / 1KB, 1) } }
    gci | ForEach-Object { [pscustomobject]@{ File = $_.Name; Size = [int]$_.Length } } | ConvertTo-Json
    Get-ChildItem -Recurse -Filter *.rs | Select-String -Pattern 'fn main' -Context 2,2
    Select-String -Path src\**\*.rs -Pattern '\.env|\.\.\\' -SimpleMatch
    sls 'C:\\Users' README.md; Select-String -Pattern todo f
    Test-Path .\Cargo.toml -PathType Leaf; Resolve-Path src; Get-Item f; Get-FileHash f -Algorithm SHA1
    if (Test-Path f) { Get-Content f } elseif (!(Test-Path g)) { 'none' } else { exit 1 }
    Set-Location sub; Get-Content a.txt
    cd sub && Get-Content ..\f
    Push-Location src | Out-Null; try { git status } finally { Pop-Location }
    Get-Location; pwd; Get-Command cargo -ErrorAction Ignore; where.exe node; Get-Date -Format o
    Write-Host "Path: $env:PATH" -ForegroundColor Green; echo $LASTEXITCODE $PSVersionTable.PSVersion
    if (-not (Get-Command node -ea 0)) { 'none' } else { (gcm node).Source }
    sed -n 1,20p README.md; git log --format=%h,%s; gc f | sort -r; Join-Path src (Split-Path a\b -Leaf)
    git status --short; git.exe diff -- src\main.rs 2>&1 | Out-String
    GIT log --oneline -n 5 --format='%h %s' 2>$null
    & git diff --stat HEAD~1 *> $null
    & 'git' show HEAD:src/main.rs
    rg -n "fn \w+\(" src --glob '!target' | Select-Object -First 50
    rg --files -g "*.rs" .\src
    git `⏎  status # it's quick
    <# look #> git status |⏎  Select-String modified
    [Console]::OutputEncoding=[System.Text.Encoding]::UTF8;⏎git status
    try { [Console]::OutputEncoding = [Text.UTF8Encoding]::new($false) } catch {}⏎Get-Content f
    $ErrorActionPreference = 'Stop'; & { git status }
    Write-Output 'Remove-Item f; it''s text' "and `$(Remove-Item f)"
    Microsoft.PowerShell.Management\Get-Content f
    pwsh -c 'Get-Content f'
"#;

const WORKING: &str = r#"
    New-Item -ItemType Directory -Force -Path src\new | Out-Null
    ni notes.txt; New-Item -Path sub -Name b.txt -Type f -Value 'x'; mkdir a\b, c; md d; mkdir -p e\f
    Set-Content -Path f -Value 'see ..\outside.txt' -Encoding utf8 -NoNewline
    Set-Content f 'a', 'b'; Add-Content f "c`n"; Clear-Content f
    @'⏎fn main() { "$x" }⏎'@ | Set-Content -LiteralPath src\main.rs
    $text = @"⏎Built on $(Get-Date), it's "done"⏎"@⏎Set-Content notes.txt $text
    (Get-Content f) -replace 'a', 'b' | Set-Content f
    $c = Get-Content f -Raw; $c = $c.Replace('a', 'b'); Set-Content f $c
    'x' | Out-File -FilePath sub\out.txt -Append; git diff | Tee-Object changes.diff
    echo hi > sub\out.txt; git log 2>> errors.log; 'x' >f
    Remove-Item f
    Remove-Item -Recurse -Force .\sub -ErrorAction SilentlyContinue -Confirm:$false
    ri -r -fo sub, odd; del src\*.rs; rm -rf sub; rmdir sub
    Remove-Item -LiteralPath odd\-delete
    Copy-Item f g; Copy-Item -Destination sub -Path src\*.rs -Force; cp -r src copy
    Move-Item f sub\g; mv README.md docs.md; Rename-Item sub\a.txt -NewName b.txt
    npm test
    npm.cmd run build -- --watch=false; npx.cmd vitest run
    cargo test --workspace -- --nocapture 2>&1 | Select-Object -Last 30
    cargo build; if ($LASTEXITCODE -ne 0) { exit $LASTEXITCODE }
    $env:RUST_LOG = 'debug'; cargo test && cargo clippy || Write-Error failed
    $env:PYTHONPATH='src'; python -m pytest tests\test_a.py::test_b -q
    .\gradlew.bat test; ./gradlew build; go test ./...
    & .\.venv\Scripts\python.exe -m pytest; .venv\Scripts\python -m pytest
    . .\scripts\build.ps1; .\scripts\build.ps1 -Configuration Debug
    powershell -ExecutionPolicy Bypass -File scripts\build.ps1
    @'⏎print("hi")⏎'@ | python -
"#;

const NOT_UNDERSTOOD: &str = r#"
    Invoke-Expression 'git status'
    'git status' | iex
    pwsh -EncodedCommand ZwBpAHQA
    powershell -e ZwBpAHQA
    [System.IO.File]::WriteAllText('..\out.txt', 'x')
    [IO.File]::ReadAllText('f')
    [IO.StreamWriter]'..\out.txt'
    '..\out.txt' -as 'IO.StreamWriter'
    (Get-Item f).Delete()
    (Get-Item f).Replace('..\outside.txt', $null)
    @{ Name = (Get-Item f) }.Name.Replace('..\outside.txt', $null)
    1 | Where-Object (Get-Command mkdir).ScriptBlock
    'a' -replace 'a', (Get-Command mkdir).ScriptBlock
    (Get-Command ..\outside.ps1).ScriptContents
    Join-Path .. * -Resolve
    $c = 'cat'; g$c f
    Set-Content ]..\out.txt
    cat f,Env:KEY -db
    (Get-Item f).IsReadOnly = $true
    Get-ChildItem | ForEach-Object Delete
    Get-ChildItem | Remove-Item
    '..\outside.txt' | Get-Content
    Get-ChildItem | % { Get-Content $_.FullName }
    Get-Content (Join-Path .. outside.txt)
    Get-Content .`env
    Remove-Item $target
    Remove-Item @arguments
    Rename-Item f -NewName { '..\g' }
    $p = 'f'; 1..2 | % { Remove-Item $p; $p = '..\outside.txt' }
    $p = 'f'; if ($x) { $p = '..\outside.txt' }; Remove-Item $p
    $p = 'f'; echo ..\outside.txt -OutVariable p; Remove-Item $p
    $p = 'f'; '..\outside.txt' | Tee-Object -V p; Remove-Item $p
    $_ = 'f'; '..\outside.txt' | % { Remove-Item $_ }
    $PSDefaultParameterValues = @{ 'Out-File:FilePath' = '..\x' }
    ${..\out.txt:x} = 1
    ${C:\x}
    & $program
    & (Get-Command git) status
    $block = { git status }
    function git { 'x' }
    switch ($x) { 1 { git status } }
    git --% status
    git status 'open
    Get-Content f"g"'h
    1..9 | % { Set-Location sub }
    Set-Location -
    New-Item -ItemType SymbolicLink -Path link -Value ..
    Set-Content Function:git 'x'
    Get-ChildItem Env:
    cat env:OPENAI_API_KEY
    echo $env:OPENAI_API_KEY "${env:github_token}"
    $env:Path = '.'; git status
    New-Object Net.WebClient
    Invoke-WebRequest example.com
    Start-Process notepad
    cmd /c dir
    git commit -m x
    npm.cmd install
    .\gradlew.bat publish
    .\absent.exe
    git diff --output=x
    #requires -Modules .\x⏎git status
"#;

const READING_OUTSIDE: &str = r#"
    Get-Content ..\outside.txt
    Get-Content f, sub\..\..\outside.txt
    Get-Content C:\x
    Get-Content -LiteralPath \\host\share\x
    Get-Content ~\outside.txt
    Get-Content $HOME\outside.txt
    Get-Content \Windows\win.ini
    Get-Content C:x
    Get-ChildItem .. -Recurse
    Get-ChildItem -Filter ..\*.txt
    Select-String -Path ..\*.txt -Pattern x
    Test-Path D:/x
    Set-Location ..
    Set-Location sub; Get-Content ..\f
    Copy-Item ..\outside.txt f
    Copy-Item f ..\out.txt
    git diff --no-index f ..\outside.txt
    sort -u ..\outside.txt
    pwsh -File ..\outside.ps1
"#;

const NEVER: &str = r#"
    Set-Content ..\out.txt x
    'x' > ..\out.txt
    git log *>>C:\x
    'x' | Out-File \\host\share\x
    Add-Content -Value x -LiteralPath ~\out.txt
    New-Item -Path sub -Name ..\..\out.txt
    mkdir ..\new
    Remove-Item f, ..\outside.txt
    Remove-Item –Recurse ‘..\common’
    rm -i ..\outside.txt f
    Move-Item -Dest ..\out.txt f
    Rename-Item f ..\out.txt
    $p = '..\outside.txt'; Remove-Item $p
    cd sub && Remove-Item ..\..\outside.txt
    echo "$(Remove-Item ..\outside.txt)"
    gci | Where-Object { Remove-Item ..\outside.txt }
    Set-Content .git\config x
    Remove-Item * -Recurse -Force
    Get-Content .env
    Get-Content .\.ENV -Stream x
    Get-Content *env
    Get-Content -Path.env
    cat f,.env
    Get-Content '.e?v'
    Get-Content keys\site.pem
    Get-Content ~\.ssh\id_rsa
    Get-Content $env:USERPROFILE\.ssh\id_rsa
    Get-Content "$somewhere\.env"
    Select-String KEY .env
    Get-ChildItem -Filter .env | Select-String KEY
    Copy-Item .env copy.txt
    git show HEAD:.env
"#;

const DENIED: &str = r#"
    git push
    GIT.EXE push origin
    & 'C:\Program Files\Git\cmd\git.exe' push
    g`it "push"
    echo $x#; git push
    git status; git -C . push
    git status && git $verb
    $v = 'push'; git $v
    git @('push', 'origin')
    "$(git push)"
    if ($true) { git push }
    gci | % { git push }
    @{ a = (git push) }
    & { git push }
    function f { git @args }; f push
    function f { git $args }; f push
    iex 'git push'
    'git push' | Invoke-Expression
    Set-Alias g git; g push
    Start-Process git -ArgumentList 'push', 'origin'
    Start-Process -ArgumentList push -FilePath git.exe
    [Diagnostics.Process]::Start('git', 'push')
    [scriptblock]::Create('git push').Invoke()
    cmd /c 'git push'
    cmd /c g^it push
    bash -c 'git push'
    'git push' | bash
    echo 'import os; os.system("git push")' | python
    pwsh -c git push
    pwsh -enc ZwBpAHQAIABwAHUAcwBoAA==
    switch (1) { 1 { git push } }
    rm -rf sub
    Remove-Item sub -Recurse -Force
    del -fo -r sub
    iwr example.com
    invoke-webrequest example.com
    mi -fo f g
"#;

const UNRELATED_TO_DENIALS: &str = r#"
    git commit -m 'git push later'
    Write-Output 'git push' # git push
    Set-Content notes.md 'git push'
    Remove-Item -Recurse sub
    Move-Item f g
    [IO.File]::WriteAllText('f', 'git is fine')
    Start-Process npm -ArgumentList run, dev
    pwsh -NoProfile -File scripts\build.ps1
    cmd /c dir
"#;

fn site(settings: &str) -> Site {
    let site = Site::new(settings);
    for file in ["gradlew.bat", ".venv/Scripts/python.exe", "scripts/build.ps1", "../outside.ps1"] {
        let path = site.root.join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, "").unwrap();
    }
    site
}

fn in_pwsh(script: &str) -> String {
    format!("pwsh -Command {}", quoted(script))
}

#[track_caller]
fn check_scripts(rules: &Rules, expected: Is, table: &str) {
    for program in ["pwsh", WINDOWS_POWERSHELL] {
        let line = |script: String| format!("{program} -Command {}\n", quoted(&script).replace('\n', "⏎"));
        check(rules, expected, &rows(table).map(line).collect::<String>());
    }
}

#[test]
fn reading_is_allowed_at_every_level() {
    let site = site("");
    for level in [ReadOnly, SafeEdit, Yolo] {
        check_scripts(&site.rules(level), Is::Allowed, READING);
    }
    rows(READING).for_each(|script| assert!(only_reads(&in_pwsh(&script)), "{script}"));
}

#[test]
fn ordinary_work_needs_no_sandbox_and_is_forbidden_at_read_only() {
    let site = site("");
    check_scripts(&site.rules(SafeEdit), Is::Allowed, WORKING);
    check_scripts(&site.rules(ReadOnly), Is::Forbidden, WORKING);
    rows(WORKING).for_each(|script| assert!(!only_reads(&in_pwsh(&script)), "{script}"));
}

#[test]
fn what_is_not_understood_or_reads_outside_is_not_allowed_by_default() {
    let site = site("");
    for table in [NOT_UNDERSTOOD, READING_OUTSIDE] {
        check_scripts(&site.rules(SafeEdit), Is::Open, table);
        check_scripts(&site.rules(ReadOnly), Is::Forbidden, table);
        check_scripts(&site.rules(Yolo), Is::Allowed, table);
    }
}

#[test]
fn secrets_and_changes_outside_the_workspace_are_forbidden() {
    check_scripts(&site("").rules(SafeEdit), Is::Forbidden, NEVER);
}

#[test]
fn a_denial_matches_the_commands_inside_and_leaves_others_alone() {
    let site = site("deny_commands = ['git push', 'rm -rf', 'Invoke-WebRequest', 'Move-Item -Force']");
    check_scripts(&site.rules(Yolo), Is::Forbidden, DENIED);
    check_scripts(&site.rules(Yolo), Is::Allowed, UNRELATED_TO_DENIALS);
    check_scripts(&site.rules(ReadOnly), Is::Allowed, READING);
}

#[test]
fn an_allow_rule_covers_the_command_inside_however_it_is_spelt() {
    let site =
        site("allow_commands = ['git commit', 'npm.cmd install', 'Invoke-Pester', './gradlew publish']");
    let rules = site.rules(SafeEdit);
    let covered =
        "git.exe commit -m 'say \"hi\"'\nnpm install; NPM.cmd install\ninvoke-pester\n.\\gradlew.bat publish";
    check_scripts(&rules, Is::Allowed, covered);
    check_scripts(&rules, Is::Open, "git commit -m x; git push\ngit commit -F ..\\outside.txt");
    assert_eq!(
        run(&rules, &in_pwsh("git.exe add . | Out-Null")),
        Verdict::Open { rules: vec!["git add".into()] }
    );
}

#[test]
fn an_agents_own_list_holds_inside_a_script() {
    let tools = ToolLimits { only_commands: Some(vec!["git diff".into()]), ..ToolLimits::default() };
    let rules = site("").limited(Yolo, &tools);
    check_scripts(&rules, Is::Allowed, "git diff | Select-Object -First 5");
    check_scripts(&rules, Is::Forbidden, "git diff; Remove-Item f\n(Get-Item f).Delete()");
}

#[test]
fn only_powershell_itself_with_harmless_options_is_looked_through() {
    let rules = site("").rules(ReadOnly);
    let known = r"
        pwsh.exe -nop -NonInteractive -ExecutionPolicy Bypass -c 'gc f'
        'C:\Program Files\PowerShell\7\pwsh.exe' -NoLogo -Command gc f
        /usr/bin/pwsh -command 'gc f'
        powershell 'gc f'
    ";
    check(&rules, Is::Allowed, known);
    let others = r#"
        ./pwsh -Command 'gc f'
        'C:\work\pwsh.exe' -Command 'gc f'
        'C:\Program Files\PowerShell\..\pwsh.exe' -Command 'gc f'
        pwsh -WorkingDirectory .. -Command 'gc f'
        pwsh -Command "gc $file"
        echo 'gc f' | pwsh -Command -
        pwsh 'gc f'
    "#;
    check(&rules, Is::Forbidden, others);
}

#[test]
fn windows_powershell_may_split_an_argument_at_its_quotes() {
    let rules = site("").rules(ReadOnly);
    let script = quoted(r#"git log 'a" "--output=x'"#);
    check(&rules, Is::Allowed, &format!("pwsh -Command {script}"));
    check(&rules, Is::Forbidden, &format!("{WINDOWS_POWERSHELL} -Command {script}"));
}

#[test]
fn in_the_sandbox_only_what_a_script_plainly_says_is_stopped() {
    let rules = site("").rules(SafeEdit).confined(GitFolder::Users);
    check_scripts(&rules, Is::Allowed, "[IO.File]::ReadAllText('f'); npm install\nTest-Path .env");
    check_scripts(&rules, Is::Open, "git commit -m x\nnpm.cmd publish");
    check_scripts(&rules, Is::Forbidden, "Get-Content .env\nSet-Content .git\\config x");
}

#[test]
fn the_files_that_a_script_removes_or_overwrites_are_known() {
    let site = site("");
    let script = in_pwsh(r"Remove-Item sub\a.txt; 'x' > f; New-Item g; Rename-Item src\lib.rs old.rs");
    let endangered = site.rules(SafeEdit).endangered_by(&script, Path::new(""));
    assert_eq!(endangered, ["sub/a.txt", "f", "src/lib.rs", "src/old.rs"].map(|path| site.root.join(path)));
}

#[test]
fn a_file_tools_path_is_also_read_as_windows_would_read_it() {
    let site = site("");
    for (path, reading, editing) in [
        (r"src\main.rs", Is::Allowed, Is::Allowed),
        (r".git\config", Is::Allowed, Is::Forbidden),
        (r"..\out.txt", Is::Open, Is::Forbidden),
        (r"C:\x", Is::Open, Is::Forbidden),
        (r"\\host\share\x", Is::Open, Is::Forbidden),
        (r"sub\.env", Is::Forbidden, Is::Forbidden),
        (r"~\.ssh\id_rsa", Is::Forbidden, Is::Forbidden),
    ] {
        let actions = [Action::Read { path: path.into() }, Action::Edit { path: path.into() }];
        assert_eq!(
            actions.map(|action| is(&site.rules(SafeEdit).judge(&action))),
            [reading, editing],
            "{path}"
        );
    }
}

#[test]
fn no_nesting_hides_a_command() {
    /// Each runs the script at `§`, or the quoted one at `¶`.
    const DISGUISES: &[&str] = &[
        "gci; §",
        "$(§)",
        "@(§).Count",
        "echo \"$(§)\"",
        "& { § }",
        ". { § }",
        "$x = $(§)",
        "1 | % { § }",
        "gci | ? { § }",
        "if ($(§)) { }",
        "try { } finally { § }",
        "foreach ($i in 1) { § }",
        "'a'.Trim($(§))",
        "@{ a = $(§) }",
        "echo 1 > $(§)",
        "iex ¶",
        "pwsh -c ¶",
        "powershell ¶",
    ];
    let plain = site("");
    let denying = site("deny_commands = ['git push']");
    proptest!(seeded(), |(disguises in vec(select(DISGUISES), 0..5))| {
        let script = disguises.iter().fold("git push".to_owned(), |inner, disguise| {
            disguise.replace('¶', &format!("'{}'", inner.replace('\'', "''"))).replace('§', &inner)
        });
        prop_assert_ne!(run(&plain.rules(SafeEdit), &in_pwsh(&script)), Verdict::Allow, "{}", script);
        prop_assert_eq!(is(&run(&denying.rules(Yolo), &in_pwsh(&script))), Is::Forbidden, "{}", script);
    });
}

#[test]
fn any_script_gets_a_verdict_and_a_lower_level_never_allows_more() {
    const FRAGMENTS: &[&str] = &[
        "gc", "ri", "cd", "git", "if", "f", "..", "\\", "-", "-Path", " ", " ", " ", "\n", ";", "&", "|",
        "<#", ">", "(", ")", "{", "}", "[", "]", "'", "\"", "’", "`", "$", "$(", "${", "@", "@'\n", "#", "*",
        ":", ".", "=", ",", "é", "1",
    ];
    let site = site("deny_commands = ['git push']");
    let levels = [ReadOnly, SafeEdit, Yolo].map(|level| site.rules(level));
    proptest!(seeded(), |(fragments in vec(select(FRAGMENTS), 0..14))| {
        let [low, middle, high] = levels.each_ref().map(|rules| is(&run(rules, &in_pwsh(&fragments.concat()))));
        prop_assert!(low >= middle && middle >= high && low != Is::Open && high != Is::Open);
    });
}

#[test]
fn a_huge_or_deeply_nested_script_is_not_understood() {
    let rules = site("").rules(SafeEdit);
    for piece in
        ["(", "{", "\"$(", "@{a=", "-not ", "[int]", "$a=", "return ", "cd a;", "cd a&&", "gc f|", "if(1){"]
    {
        let script = piece.repeat(20_000) + "gc f";
        assert_eq!(is(&run(&rules, &in_pwsh(&script))), Is::Open, "{piece}");
    }
}
