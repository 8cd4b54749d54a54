from django.contrib.auth.views import LogoutView
from django.urls import path

from agentplatform.accounts import first_user, language, single_sign_on
from agentplatform.accounts.views import api_keys, login, passwords

# allauth's URLs are not included, so there is no signup page.
urlpatterns = [
    path("login/", login.login_view, name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("oidc/<slug:provider_id>/", single_sign_on.start_oidc_login, name="openid_connect_login"),
    path(
        "oidc/<slug:provider_id>/back/",
        single_sign_on.finish_oidc_login,
        name="openid_connect_callback",
    ),
    path("password/", passwords.ChangePasswordView.as_view(), name="password_change"),
    path("password/<uidb64>/<token>/", passwords.SetPasswordView.as_view(), name="choose_password"),
    path("language/", language.switch_language, name="set_language"),
    path("keys/", api_keys.manage_api_keys, name="keys"),
    path("keys/<int:pk>/revoke/", api_keys.revoke_own_key, name="revoke_key"),
    path("setup/<str:token>/", first_user.create_first_administrator, name="setup"),
]
