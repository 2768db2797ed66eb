@echo off
rem Installs napari-mshan for this user, with a Python of its own and a shortcut on the desktop.
setlocal
cd /d "%~dp0"

set "PATH=%PATH%;%USERPROFILE%\.local\bin"
where uv >nul 2>nul || powershell -NoProfile -ExecutionPolicy Bypass -Command "irm https://astral.sh/uv/install.ps1 | iex"
set /p VERSION=<.python-version
uv tool install --reinstall-package napari-mshan --python %VERSION% --torch-backend auto ".[all]" || goto end

powershell -NoProfile -Command ^
  "[Console]::OutputEncoding = [Text.Encoding]::UTF8; $programs = uv tool dir --bin;" ^
  "$place = Join-Path ([Environment]::GetFolderPath('Desktop')) 'napari-mshan.lnk';" ^
  "$link = (New-Object -ComObject WScript.Shell).CreateShortcut($place);" ^
  "$link.TargetPath = Join-Path $programs 'mshan-viewer.exe'; $link.Save();" ^
  "Write-Host 'Start napari-mshan from the shortcut on your desktop.';" ^
  "& (Join-Path $programs 'mshan.exe') doctor"

:end
pause
