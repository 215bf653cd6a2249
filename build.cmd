@echo off
rem Runs build.ps1 with these arguments, past the execution policy that blocks scripts by default.
setlocal
rem PowerShell 7 hands down a module path that Windows PowerShell cannot load from.
set "PSModulePath="
"%SystemRoot%\System32\WindowsPowerShell\v1.0\powershell.exe" -NoProfile -ExecutionPolicy Bypass -File "%~dp0build.ps1" %*
set "status=%errorlevel%"
rem A double click gives no arguments, and its window would close on the result.
if "%~1"=="" if not defined COMFY_BUNDLE_NO_PAUSE pause
exit /b %status%
