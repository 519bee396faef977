display_information:
  name: Fermata approvals
features:
  bot_user:
    display_name: Fermata
oauth_config:
  scopes:
    bot: [chat:write]
settings:
  interactivity:
    is_enabled: true
  socket_mode_enabled: true
