# Finds a Python for the builder, or downloads the one that requirements/python.json pins.

$PythonPin = [IO.File]::ReadAllText([IO.Path]::Combine($Checkout, 'requirements', 'python.json')) | ConvertFrom-Json
$OwnPython = [IO.Path]::Combine($Checkout, '.build-env', "python-$($PythonPin.version)", 'python.exe')
$PythonSourceRemedy = 'Install Python 3.13, or set COMFY_BUNDLE_SOURCE_PYTHON_ORG to a mirror or to a folder with ' +
    "$($PythonPin.file)."

function Find-Python {
    $onPath = Get-Command python, python3, py -CommandType Application -All -ErrorAction SilentlyContinue
    foreach ($program in @($OwnPython) + @($onPath | Where-Object { $_ } | ForEach-Object { $_.Path })) {
        # What lies in WindowsApps opens the Store, or installs a Python unasked.
        if ($program -match '[\\/]WindowsApps[\\/]' -or -not [IO.File]::Exists($program)) { continue }
        if (Test-Program $program '-I', $Bootstrap, 'usable') { return $program }
    }
}

function Get-Sha256([string] $Path) {
    $stream = [IO.File]::OpenRead($Path)
    try { $digest = [Security.Cryptography.SHA256]::Create().ComputeHash($stream) } finally { $stream.Dispose() }
    return [BitConverter]::ToString($digest).Replace('-', '').ToLowerInvariant()
}

function Hide-Login([string] $Text) {
    return $Text -replace '(https?://)[^\s/]*@', '$1'
}

function Save-Download([Uri] $Address, [string] $Target) {
    # 5.1 may not offer TLS 1.2, and its progress bar slows a download many times over.
    $offered = [Net.ServicePointManager]::SecurityProtocol
    [Net.ServicePointManager]::SecurityProtocol = $offered -bor [Net.SecurityProtocolType]::Tls12
    $ProgressPreference = 'SilentlyContinue'
    $request = @{ Uri = $Address; UseBasicParsing = $true; UserAgent = 'comfy-bundle'; TimeoutSec = 300; Headers = @{} }
    if ($Address.UserInfo) {
        $login = [Text.Encoding]::UTF8.GetBytes([Uri]::UnescapeDataString($Address.UserInfo))
        $request.Headers.Authorization = 'Basic ' + [Convert]::ToBase64String($login)
    }
    if ($PSVersionTable.PSVersion.Major -lt 6 -and $env:HTTPS_PROXY -and $Address.Scheme -eq 'https') {
        $request.Proxy = $env:HTTPS_PROXY
    }
    Write-Host (Hide-Login "== Downloading $Address")
    foreach ($attempt in 1..3) {
        try {
            # Not -OutFile, which takes brackets in a folder's name for a wildcard.
            [IO.File]::WriteAllBytes($Target, (Invoke-WebRequest @request).RawContentStream.ToArray())
            return
        } catch {
            $problem = $_.Exception.Message
            if ($attempt -lt 3) { Start-Sleep -Milliseconds (500 * $attempt) }
        }
    }
    Stop-Build $SourceFailed (Hide-Login "The source python.org failed at $Address : $problem") $PythonSourceRemedy
}

function Save-PythonArchive([string] $Target, [switch] $NoNetwork) {
    $source = "$env:COMFY_BUNDLE_SOURCE_PYTHON_ORG".Trim().Trim('"')
    if (-not $source) { $source = 'https://www.python.org/ftp/python' }
    if ($source -match '^https?://') {
        if ($NoNetwork) { Stop-Build $SourceFailed 'There is no Python, and -Offline forbids its download.' $PythonSourceRemedy }
        Save-Download "$($source.TrimEnd('/'))/$($PythonPin.version)/$($PythonPin.file)" $Target
        return
    }
    if ($source -match '^file:') { $source = ([Uri] $source).LocalPath }
    $folder = $ExecutionContext.SessionState.Path.GetUnresolvedProviderPathFromPSPath($source)
    foreach ($below in $PythonPin.version, '') {
        $file = [IO.Path]::Combine($folder, $below, $PythonPin.file)
        if ([IO.File]::Exists($file)) {
            [IO.File]::Copy($file, $Target)
            return
        }
    }
    Stop-Build $SourceFailed "The source python.org is set to $source, which has no $($PythonPin.file)." $PythonSourceRemedy
}

function Move-Folder([string] $From, [string] $To) {
    # A virus scanner holds new programs open for up to a few seconds.
    foreach ($seconds in 1, 2, 4, 8) {
        try { return [IO.Directory]::Move($From, $To) } catch { Start-Sleep -Seconds $seconds }
    }
    [IO.Directory]::Move($From, $To)
}

function Install-Python([switch] $NoNetwork) {
    if ($env:OS -ne 'Windows_NT') {
        Stop-Build $BadInput 'No usable Python was found.' 'Run scripts/build, or install Python 3.11 to 3.14.'
    }
    $folder = [IO.Path]::GetDirectoryName($OwnPython)
    $staging = "$folder.$PID"
    $archive = "$staging.zip"
    try {
        [void] [IO.Directory]::CreateDirectory($staging)
        Save-PythonArchive $archive -NoNetwork:$NoNetwork
        $found = Get-Sha256 $archive
        if ($found -ne $PythonPin.sha256) {
            Stop-Build $SourceFailed "$($PythonPin.file) has the SHA-256 $found, not $($PythonPin.sha256)." $PythonSourceRemedy
        }
        Add-Type -AssemblyName System.IO.Compression.FileSystem
        [IO.Compression.ZipFile]::ExtractToDirectory($archive, $staging)
        # One that is there already is damaged, or Find-Python would have taken it.
        if ([IO.Directory]::Exists($folder)) { [IO.Directory]::Delete($folder, $true) }
        Move-Folder $staging $folder
    } catch {
        Stop-Build $BadInput "Python could not be set up in ${folder}: $($_.Exception.Message)" `
            'Move this folder to a short path where you may write, on a disk with room.'
    } finally {
        Remove-Item -LiteralPath $staging, $archive -Recurse -Force -ErrorAction SilentlyContinue
    }
    if (-not (Test-Program $OwnPython '-I', $Bootstrap, 'usable')) {
        Stop-Build $BadInput "$OwnPython does not run here." 'It needs 64-bit Windows 10 or later, and leave from your virus scanner.'
    }
    return $OwnPython
}
