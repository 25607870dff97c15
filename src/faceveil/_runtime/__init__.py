"""What any program needs: files, locks, forks, parallel work and progress. Nothing here knows of faces."""
